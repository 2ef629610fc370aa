"""Leaving out the demonstrations in which a camera is broken, or disagrees with the rest."""

from collections.abc import Sequence

from fdjax.data.inspection.camera_survey import Survey
from fdjax.data.inspection.odd_views import odd_views
from fdjax.data.splits import families
from fdjax.errors import EpisodeError
from fdjax.runs.decoding import Decoder
from fdjax.stages.selection import Selection
from fdjax.stages.sharing import pieces, share_out
from fdjax.stages.survey import EPISODES_PER_ENTRY, Demonstration
from fdjax.storage.cache import JsonCache
from fdjax.storage.cache_folder import cache_root
from fdjax.storage.files import digest


def screened(decoder: Decoder, selection: Selection) -> Selection:
    """After embedding, whose decoding leaves what this needs."""
    if selection.settings.features:
        return selection
    cache, everything = JsonCache(cache_root() / "surveys"), [*selection.trained, *selection.held_out]
    datasets = [
        {digest("views", [item.content for item in part]): part for part in pieces(items, EPISODES_PER_ENTRY)}
        for items in families(everything, lambda item: item.episode.dataset.name).values()
    ]

    def remember(job: tuple[str, Sequence[Demonstration]]) -> None:
        if job[0] not in cache:
            cache.put(job[0], [list(map(decoder.survey, item.camera_frames)) for item in job[1]])

    new = {key: (key, part) for parts in datasets for key, part in parts.items() if key not in cache}
    share_out(cache, new, remember, "Checking the cameras")
    for parts in datasets:
        found = [pair for key, part in parts.items() for pair in zip(part, cache.get(key), strict=True)]
        surveys = [
            {frames.view: Survey(*seen) for frames, seen in zip(item.camera_frames, views, strict=True)}
            for item, views in found
        ]
        for (item, _), reasons in zip(found, odd_views(surveys), strict=True):
            if reasons:
                selection = selection.without_broken(item, EpisodeError(", and ".join(reasons.values())))
    return selection
