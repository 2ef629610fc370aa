"""`progress propose`: a vision-language model splits each task into stages."""

import logging
from pathlib import Path

import numpy as np

from fdjax.config.loading import Overrides, override
from fdjax.config.settings import Settings
from fdjax.data.dataset import Dataset, DatasetLike
from fdjax.data.episodes import Episode
from fdjax.data.labels import LabelsLike
from fdjax.data.selection import Episodes
from fdjax.data.writing.stills import encode_jpeg
from fdjax.errors import EpisodeError, UserError
from fdjax.progress.endpoint import Endpoint
from fdjax.progress.labelled import with_outcomes
from fdjax.progress.proposal import Proposal, ask_for_plan, write_proposal
from fdjax.runtime.plugins import Plugins, add_plugins
from fdjax.storage.files import check_outside

_PICTURES, _SIDES = range(3, 65), range(32, 2049)

_log = logging.getLogger(__name__)


def propose_stages(
    dataset: DatasetLike,
    out: str | Path,
    *,
    endpoint: str,
    model: str,
    camera: str | None = None,
    pictures: int = 12,
    size: int = 384,
    timeout: float = 300.0,
    labels: LabelsLike | None = None,
    all_successful: bool = False,
    episodes: Episodes = None,
    overrides: Overrides | None = None,
    plugins: Plugins = (),
) -> Proposal:
    """Send each task's text, and `pictures` frames of one of its successes, to `endpoint`. Write the answers.

    If one task fails, those before it are in the file.
    """
    path, server = Path(out), Endpoint(endpoint, model, timeout)
    for name, value, allowed in (("pictures", pictures, _PICTURES), ("size", size, _SIDES)):
        if value not in allowed:
            raise UserError(f"--{name} is {value}. Give a number from {allowed[0]} to {allowed[-1]}.")
    if path.exists():
        raise UserError(f"{path} exists, and may hold your edits. Move it, or give --out another name.")
    add_plugins(plugins)
    opened = Dataset(dataset, override(Settings(), overrides or {}).data, joints=False)
    check_outside(path, opened.root)
    view = opened.view_key(camera or opened.default_camera())
    successes: dict[str, list[Episode]] = {}
    for labelled in with_outcomes(opened.episodes(episodes), labels, all_successful):
        successes.setdefault(labelled.episode.meta.task, []).extend([labelled.episode] * labelled.success)
    if lacking := [task for task, found in successes.items() if not found]:
        raise UserError(
            f"Task {lacking[0]!r} has no success to show. Add one, or leave it out with --episodes."
        )
    proposal = Proposal(model=model, dataset=opened.name, tasks=[])
    for task, found in successes.items():
        episode = sorted(found, key=lambda episode: episode.meta.length)[len(found) // 2]
        frames = np.unique(np.linspace(0, episode.meta.length - 1, pictures).round().astype(int)).tolist()
        try:
            shown = [encode_jpeg(image, size) for image in episode.images(view, frames)]
        except EpisodeError as error:
            raise UserError(f"Cannot show {episode}: {error}. Leave it out with --episodes.") from None
        _log.info("Sending %d pictures of %s to %s.", len(shown), episode, endpoint)
        plan = ask_for_plan(server, task, episode.meta.index, dict(zip(frames, shown, strict=True)))
        proposal = proposal.model_copy(update={"tasks": [*proposal.tasks, plan]})
        write_proposal(path, proposal)
    return proposal
