"""The episodes of a dataset that a run is asked to score, if it can."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakKeyDictionary

from fdjax.config.data import TYPICAL
from fdjax.data.dataset import Dataset, DatasetLike
from fdjax.data.episodes import Episode
from fdjax.data.rigs import nearest_rig
from fdjax.data.robot import check_robot, describe_robot
from fdjax.data.selection import Episodes
from fdjax.errors import EpisodeError, UserError
from fdjax.runs.folder import CameraModel, RunFolder

_log = logging.getLogger(__name__)

_MEASURED_EPISODES = 20

_rigs: WeakKeyDictionary[Dataset, str | None] = WeakKeyDictionary()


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
        joints = run.camera_model.record.joints(rig_of(run.camera_model, opened))
        check_robot(joints.rig or joints.typical, chosen)
    elif round(opened.info.fps) < round(rate):
        raise UserError(
            f"{opened} has {opened.info.fps:g} fps, below the probe's {rate:g} Hz. Train with --data.rate "
            f"{opened.info.fps:g}."
        )
    return chosen


def rig_of(run: CameraModel, dataset: Dataset) -> str | None:
    """Which of the run's many rigs recorded it; None for the typical one. It goes by the whole dataset."""
    rigs, asked = run.record.rigs, run.settings.data.rig
    if asked not in ("auto", TYPICAL, *rigs):
        raise UserError(f"{run} has no rig {asked!r}. Give --data.rig a name that run.json lists under rigs.")
    if asked != "auto" or not rigs:
        return asked if asked in rigs else None
    if dataset not in _rigs:
        _rigs[dataset] = _recognised(run, dataset)
        _log.info("Scoring %s as the rig %s. --data.rig overrides this.", dataset, _rigs[dataset] or TYPICAL)
    return _rigs[dataset]


def _recognised(run: CameraModel, dataset: Dataset) -> str | None:
    """By an episode that the run trained on, or else by its joints' statistics."""
    record, ids, readable = run.record, sorted(dataset.reader.ids), []
    trained = {item.fingerprint: item.dataset for item in (*record.trained, *record.held_out)}
    for episode in map(dataset.episode, ids[:: -(-len(ids) // _MEASURED_EPISODES)]):
        with suppress(EpisodeError):
            if rig := trained.get(episode.fingerprint(run.views)):
                return rig
            readable.append(episode)
    if not readable:
        return None
    return nearest_rig(describe_robot(readable, run.settings.data, 1), record.rigs, record.robot)
