"""Whether settings fit a sweep's data, by the checks of training and scoring, and what that data holds."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from fdjax.config.detector import PROBES
from fdjax.config.loading import flatten, override
from fdjax.config.settings import Settings
from fdjax.data.demonstrations import without_demonstrations
from fdjax.data.episodes import Episode
from fdjax.data.labels import Label, labelled, read_labels
from fdjax.data.rollouts import vectors_digest
from fdjax.data.windows.trajectories import tick_rows
from fdjax.errors import EpisodeError, UserError
from fdjax.probes.training import plan_probe
from fdjax.runs.folder import CameraModel, RunFolder
from fdjax.runs.record import Record
from fdjax.scoring.compatibility import select_for
from fdjax.stages.plan import plan_run
from fdjax.storage.files import digest
from fdjax.sweep.figures import Measure
from fdjax.sweep.file import Data

_FACING_THE_DATA = (
    "data.",
    "trunk.",
    "model.history",
    "model.horizon",
    "probe.contrast",
    "probe.held_out_share",
    "probe.near_duplicate",
)


@dataclass(frozen=True)
class Inputs:
    """Digests of the content, so that changed data is never mistaken for finished work."""

    train: str
    dev: str
    dev_episodes: tuple[int, ...]
    """Those that are measured."""


class InputChecker:
    """Reading the data is the slow part. It is done once for all points that agree on what bears on it."""

    def __init__(self, data: Data, measure: Measure, parent: CameraModel | None) -> None:
        self._data, self._measure, self._parent = data, measure, parent
        self._known: dict[Settings, Inputs] = {}

    def __call__(self, settings: Settings) -> Inputs:
        values = flatten(settings.model_dump())
        facing = {name: value for name, value in values.items() if name.startswith(_FACING_THE_DATA)}
        kind = PROBES[0] if settings.detector in PROBES else "world_model"
        reduced = override(Settings(), facing | {"detector": kind})
        if reduced not in self._known:
            record = self._record(reduced)
            run = RunFolder(Path(), record, record.settings)
            episodes, labels = self._development(run)
            self._known[reduced] = Inputs(
                digest(record.inputs, record.ancestry and record.ancestry.weights),
                digest([_content(episode, run) for episode in episodes], list(map(asdict, labels))),
                tuple(episode.meta.index for episode in episodes),
            )
        return self._known[reduced]

    def _record(self, settings: Settings) -> Record:
        data = self._data
        if settings.detector in PROBES:
            if self._measure == "validate":
                raise UserError("validate tests a camera, and a probe has none. Use `rank_by: detection`.")
            return plan_probe(data.train, settings, labels=data.labels, episodes=data.episodes).record
        if data.labels:
            raise UserError(
                "`labels` are those of a probe's training data. Give the development split's as dev_labels."
            )
        return plan_run(data.train, settings, data.episodes, self._parent).record

    def _development(self, run: RunFolder) -> tuple[Sequence[Episode], list[Label]]:
        data = self._data
        episodes = select_for(run, data.dev, data.dev_episodes)
        if self._measure == "validate":
            known = read_labels(episodes, data.dev_labels)
            successes = (
                [each for each, success in labelled(episodes, known) if success] if known else episodes
            )
            if len(successes) < 2:
                raise UserError(
                    f"validate needs at least 2 successes, and {data.dev} has {len(successes)}. Add more."
                )
            return successes, []
        episodes = without_demonstrations(episodes)
        labels = list((read_labels(episodes, data.dev_labels) or {}).values())
        if len({label.success for label in labels}) < 2:
            raise UserError(
                f"Ranking by detection needs labelled successes and failures in {data.dev}. Give dev_labels, "
                "or use `rank_by: validate`, which needs no failure."
            )
        return episodes, labels


def _content(episode: Episode, run: RunFolder) -> list[str]:
    """Of a development episode. Refuses one that the run could not score, or will have seen."""
    try:
        fingerprint = episode.fingerprint(run.views)
        if run.camera_model is None:
            views = [vectors_digest(episode.vectors(view)) for view in run.views]
        else:
            tick_rows(episode, run.settings.model)
            views = [episode.content(view) for view in run.views]
    except EpisodeError as error:
        raise UserError(f"Cannot score {episode}: {error}. Leave it out with dev_episodes.") from None
    if fingerprint in run.seen or episode.meta.family in run.seen:
        raise UserError(
            f"The development split shares {episode}, or a sibling, with the training data, which would "
            "flatter the points that memorise. Keep them apart with episodes and dev_episodes."
        )
    return [episode.meta.task, fingerprint, *views]
