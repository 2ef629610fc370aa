"""The findings on a dataset's episodes, summed up: what it holds, and whether it is fit to train on."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import median

import numpy as np
from jaxtyping import Float

from fdjax.data.dataset import Dataset
from fdjax.data.inspection.camera_survey import MOVING_SHARE
from fdjax.data.inspection.examination import Findings, Problem
from fdjax.data.labels import label_column
from fdjax.data.robot import describe_robot, too_slow
from fdjax.errors import UserError
from fdjax.runtime.score.robot import short_name

_NAMED = 10


@dataclass(frozen=True)
class View:
    sizes: tuple[str, ...]
    """Of the pixels, as WIDTHxHEIGHT."""
    readable: int
    blank: int
    """Both count episodes."""
    changing: float | None
    """The share of the picture that changes in the median episode. None if nothing was seen."""
    moves_with_arm: bool | None


@dataclass(frozen=True)
class Joint:
    name: str
    low: float
    high: float
    kind: str = ""
    """Of an action: absolute, velocity or switch. Of a state: wraps, or nothing."""


@dataclass(frozen=True)
class Labels:
    source: str
    """The file or the column."""
    successes: int
    failures: int
    onsets: int


@dataclass(frozen=True)
class Inspection:
    dataset: str
    format: str
    episodes: int
    frames: int
    fps: float | None
    """None where the format states none."""
    cameras: tuple[str, ...]
    views: dict[str, View]
    watched: tuple[str, ...]
    """What training would watch, or should be told to."""
    actions: tuple[Joint, ...]
    states: tuple[Joint, ...]
    tasks: dict[str, int]
    labels: Labels | None
    usable: int
    """The episodes without an error in their rows or in what is watched."""
    trainable: int
    """Those of them that training takes: no failures, duplicates, or others that the settings rule out."""
    problems: tuple[Problem, ...]
    notes: tuple[str, ...]
    fit: bool
    verdict: str


def summarise(
    found: Sequence[Findings], views: Sequence[str], problems: Sequence[Problem], labels_file: str | None
) -> Inspection:
    """`problems` are those of the dataset as a whole."""
    dataset = found[0].episode.dataset
    seen = {view: _view(found, view) for view in views}
    watched, advice = _watched(dataset, seen)
    usable = [item for item in found if item.usable(watched)]
    trainable = {
        (item.fingerprint, *map(item.contents.get, watched)) for item in usable if not item.objection
    }
    obstacle = next(_obstacles(found, usable, {view: seen[view] for view in watched}), None)
    actions, states = _joints(found)
    return Inspection(
        dataset=dataset.name,
        format=dataset.reader.format,
        episodes=len(found),
        frames=sum(item.episode.meta.length for item in found),
        fps=dataset.info.fps if dataset.reader.states_fps else dataset.settings.fps,
        cameras=tuple(dataset.cameras),
        views=seen,
        watched=watched,
        actions=actions,
        states=states,
        tasks=dict(Counter(item.episode.meta.task for item in found if item.episode.meta.task).most_common()),
        labels=_labels(found, labels_file),
        usable=len(usable),
        trainable=len(trainable),
        problems=(*problems, *(problem for item in found for problem in item.problems)),
        notes=tuple(_notes(found, states, seen, watched)),
        fit=obstacle is None,
        verdict=f"Not fit to train on: {obstacle}."
        if obstacle
        else f"Fit to train on{advice}: training takes {len(trainable)} of the {len(found)} episodes.",
    )


def _view(found: Sequence[Findings], view: str) -> View:
    surveys = [item.surveys[view] for item in found if view in item.surveys]
    shares = [survey.changing for survey in surveys if survey.blank < 0.5]
    changing = round(median(shares), 2) if shares else None
    return View(
        sizes=tuple(dict.fromkeys(item.sizes[view] for item in found if view in item.sizes)),
        readable=sum(view in item.contents for item in found),
        blank=len(surveys) - len(shares),
        changing=changing,
        moves_with_arm=None if changing is None else changing >= MOVING_SHARE,
    )


def _watched(dataset: Dataset, seen: dict[str, View]) -> tuple[tuple[str, ...], str]:
    """The views, and the flag that training needs to choose them."""
    if dataset.settings.cameras or dataset.settings.features or not seen:
        return tuple(seen), ""
    if len(dataset.wrists) == 1:
        return tuple(dataset.wrists), ""
    with suppress(UserError):
        return (dataset.default_camera(),), ""
    best = max(
        seen,
        key=lambda key: (
            key in dataset.colour_cameras,
            bool(seen[key].moves_with_arm),
            seen[key].readable - seen[key].blank,
        ),
    )
    return (best,), f", with --camera {short_name(best)}"


def _obstacles(
    found: Sequence[Findings], usable: Sequence[Findings], watched: dict[str, View]
) -> Iterator[str]:
    dataset = found[0].episode.dataset
    settings, broken = dataset.settings, len(found) - len(usable)
    if not dataset.action_columns:
        yield "its actions and states are not where the settings say"
    if not watched:
        yield "it has no camera. Name precomputed features with --data.features"
    for key, view in watched.items():
        if view.blank and (view.changing is None or view.blank > settings.max_broken_share * len(found)):
            yield f"{short_name(key)} is blank in {view.blank} of the episodes. Choose another with --camera"
    if broken > settings.max_broken_share * len(found):
        yield (
            f"{broken} of {len(found)} episodes are unusable, and data.max_broken_share allows "
            f"{settings.max_broken_share:.0%}"
        )
    if too_slow(dataset):
        yield f"it is slower than the model's {settings.rate:g} Hz. Give --data.rate {dataset.info.fps:g}"
    if len({item.fingerprint for item in usable if not item.objection}) < 2:
        yield "that takes at least 2 different successful episodes"


def _joints(found: Sequence[Findings]) -> tuple[tuple[Joint, ...], tuple[Joint, ...]]:
    readable = [item for item in found if item.fingerprint]
    if not readable:
        return (), ()
    dataset = readable[0].episode.dataset
    robot = describe_robot([item.episode for item in readable], dataset.settings, 1)
    kinds = [
        "absolute" if anchor is not None else "switch" if switch else "velocity"
        for anchor, switch in zip(robot.anchors, robot.switches, strict=True)
    ]
    actions = _ranges(
        dataset, dataset.action_columns, dataset.action_names, [item.actions for item in readable]
    )
    states = _ranges(dataset, dataset.state_columns, dataset.state_names, [item.states for item in readable])
    return (
        tuple(Joint(*action, kind) for action, kind in zip(actions, kinds, strict=True)),
        tuple(Joint(*state, "wraps" * any(robot.periods[at : at + 1])) for at, state in enumerate(states)),
    )


def _ranges(
    dataset: Dataset,
    columns: Sequence[str],
    names: Sequence[str],
    extremes: Sequence[Float[np.ndarray, "2 value"]],
) -> list[tuple[str, float, float]]:
    names = names or [f"{key}[{at}]" for key in columns for at in range(dataset.info.features[key].width)]
    pooled = np.concatenate(extremes)
    return list(zip(names, pooled.min(axis=0).tolist(), pooled.max(axis=0).tolist(), strict=True))


def _labels(found: Sequence[Findings], file: str | None) -> Labels | None:
    labelled = [(item.episode, item.label) for item in found if item.label]
    if not labelled:
        return None
    successes = sum(label.success for _, label in labelled)
    onsets = sum(label.onset_frame is not None for _, label in labelled)
    return Labels(file or label_column(labelled[0][0]) or "", successes, len(labelled) - successes, onsets)


def _notes(
    found: Sequence[Findings], states: Sequence[Joint], seen: dict[str, View], watched: Sequence[str]
) -> Iterator[str]:
    """What is handled, but worth knowing."""
    for reason, count in Counter(item.objection for item in found if item.objection).most_common():
        yield f"Training leaves out {count} of the episodes, where {reason}."
    if longer := [str(item.episode.meta.index) for item in found if item.spare_frames]:
        named = ", ".join(longer[:_NAMED]) + (", ..." if len(longer) > _NAMED else "")
        yield (
            f"In {len(longer)} of the episodes ({named}) a video is longer than the rows. The rows' numbers "
            "and times, or else the motion, tell which frames are spare, and those are skipped."
        )
    dataset = found[0].episode.dataset
    if depths := [short_name(key) for key in dataset.cameras if key not in (*seen, *dataset.colour_cameras)]:
        yield f"Depth is not read: {', '.join(depths)}."
    if wrapping := [joint.name for joint in states if joint.kind]:
        yield f"These joints wrap round at the end of a turn, and are unwrapped: {', '.join(wrapping)}."
    if constant := [joint.name for joint in states if joint.low == joint.high]:
        yield f"These joints never move: {', '.join(constant)}."
    if guided := sum(item.hand_guided for item in found):
        yield f"In {guided} of the episodes the actions are copies of the states, as in guiding by hand."
    if watched and all(seen[key].moves_with_arm is False for key in watched):
        moving = [short_name(key) for key, view in seen.items() if view.moves_with_arm]
        advice = f"Try --camera {moving[0]}" if moving else "`fdjax validate` tells if a fixed one is enough"
        yield f"No watched camera moves with the arm. {advice}."
    if 0 < (unlabelled := sum(item.label is None for item in found)) < len(found):
        yield f"{unlabelled} of the episodes have no label. Training takes them for demonstrations."
    if not any(item.label for item in found) and (column := label_column(found[0].episode)):
        yield f"{column} is never true, so it is not taken for a label."
