"""The episodes of a dataset that a run is asked to score, if it can."""

from collections.abc import Sequence

from fdjax.data.episodes import Dataset, DatasetLike, Episode
from fdjax.data.robot import check_robot
from fdjax.data.selection import Episodes
from fdjax.errors import UserError
from fdjax.runs.folder import RunFolder


def select_for(
    run: RunFolder, dataset: DatasetLike, episodes: Episodes, features: Sequence[str] = ()
) -> list[Episode]:
    """Refuses a dataset that lacks a view, or whose joints or units plainly differ from training.

    A probe reads no joints, so it can be trained on one robot and calibrated on another.
    """
    opened, rate = Dataset(dataset, run.settings.data), run.settings.data.rate
    for view in run.views:
        opened.view_key(view)
    for name in features:
        opened.check_vectors(name)
    chosen = opened.episodes(episodes)
    if run.camera_model:
        check_robot(run.camera_model.record.robot, chosen)
    elif round(opened.info.fps) < round(rate):
        raise UserError(
            f"{opened} has {opened.info.fps:g} fps, below the probe's {rate:g} Hz. Train with --data.rate "
            f"{opened.info.fps:g}."
        )
    return chosen
