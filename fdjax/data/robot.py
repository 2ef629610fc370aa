"""What the training data says about the robot, and whether another dataset is from the same kind."""

import re
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
from jaxtyping import Float

from fdjax.config.data import DataSettings
from fdjax.data.dataset import Dataset
from fdjax.data.episodes import Episode, Rows
from fdjax.errors import EpisodeError, UserError
from fdjax.runtime.score.actions import frames_at_rate
from fdjax.runtime.score.joint_map import unwrapped
from fdjax.runtime.score.robot import RobotSpec, origins_of, other_units, plain_names

_SAMPLE_EPISODES = 200
_SAMPLE_ROWS = 500
_TRACKING_CORRELATION = 0.7
_VELOCITY_NAME = re.compile(r"(^|[._ ])(vel|velocity|speed|delta)($|[._ 0-9])", re.IGNORECASE)
_MIN_SCALE_SHARE = 0.25
_RATE_TOLERANCE = 0.98
_SWITCH_VALUES = 2
_TRACKING_ERROR = 0.5
_TURNS = (2 * np.pi, 360.0, 4096.0)
"""In radians, degrees and a Feetech encoder's ticks."""
_WRAP_SHARE = 0.9


def describe_actions(robot: RobotSpec) -> str:
    targets = int(robot.absolute.sum())
    parts = [
        f"{targets} absolute targets (interpolated, relative to the state)" if targets else "",
        f"{len(robot.anchors) - targets} velocities or switches (averaged)"
        if not robot.absolute.all()
        else "",
    ]
    return " and ".join(filter(None, parts))


def check_robot(robot: RobotSpec, episodes: Sequence[Episode], at_most: int = _SAMPLE_EPISODES) -> None:
    """Refuse episodes of one dataset whose joints or units plainly differ from training."""
    dataset = episodes[0].dataset
    if too_slow(dataset):
        raise UserError(
            f"{dataset} has {dataset.info.fps:g} fps, below the model's {dataset.settings.rate:g} "
            f"Hz. Train with --data.rate {dataset.info.fps:g}."
        )
    sample = _sample(episodes, at_most)
    if not sample:
        return  # Each episode reports its own fault.
    actions, states = _pooled(sample)
    for column, names, known, values, size in (
        ("action", dataset.action_names, robot.action_names, actions, robot.action_size),
        ("state", dataset.state_names, robot.state_names, states, robot.state_size),
    ):
        if values.shape[1] != len(size) or (names and known and plain_names(names) != plain_names(known)):
            raise UserError(
                f"The {column} of {dataset} has {values.shape[1]} joints ({_listing(names)}), but "
                f"training had {len(size)} ({_listing(known)}). Use data from the same robot, in the "
                "same order."
            )
    _check_units(dataset, "state", usual_size(states), np.array(robot.state_size), positions=True)
    for kind, positions in ((robot.absolute, True), (~robot.absolute, False)):
        _check_units(
            dataset, "action", usual_size(actions)[kind], np.array(robot.action_size)[kind], positions
        )


def _check_units(
    dataset: Dataset,
    column: str,
    size: Float[np.ndarray, "joint"],
    trained: Float[np.ndarray, "joint"],
    positions: bool,
) -> None:
    if (ratio := other_units(size, trained, positions)) is not None:
        raise UserError(
            f"The {column} of {dataset} is in other units than in training: its values are "
            f"{ratio:.3g} times as large (up to {size.max():.4g}, against {trained.max():.4g}). Convert "
            "them, for instance between degrees and radians, or adapt the run with `train --init`."
        )


def too_slow(dataset: Dataset) -> bool:
    return dataset.info.fps < dataset.settings.rate * _RATE_TOLERANCE


def describe_robot(episodes: Sequence[Episode], settings: DataSettings, horizon: int) -> RobotSpec:
    """Find the kind of each action, and compute statistics afresh: stored ones are often wrong."""
    dataset = episodes[0].dataset
    sample = _sample(episodes)
    widths = [(rows.actions.shape[1], rows.states.shape[1]) for _, rows in sample]
    sample = [item for item, width in zip(sample, widths, strict=True) if width == widths[0]]
    sample, periods = _unwrapped(sample, settings.action_kind)
    actions, states = _pooled(sample)
    anchors = _find_anchors(dataset, actions, states, settings.action_kind)
    relative = []
    for episode, rows in sample:
        ticks = frames_at_rate(episode.meta.length, episode.dataset.info.fps, settings.rate)
        origins = origins_of(anchors, rows.states)
        relative += [
            _thinned(rows.actions[ticks[step:]] - origins[ticks[: len(ticks) - step]])
            for step in range(horizon)
        ]
    return RobotSpec(
        action_names=dataset.action_names,
        state_names=dataset.state_names,
        anchors=anchors,
        switches=tuple(
            anchor is None and (len(np.unique(column)) <= _SWITCH_VALUES or "grip" in name.lower())
            for anchor, column, name in zip_longest(anchors, actions.T, dataset.action_names, fillvalue="")
        ),
        action_scale=_floored(np.sqrt(np.square(np.concatenate(relative), dtype=np.float64).mean(axis=0))),
        state_mean=tuple(states.mean(axis=0).tolist()),
        state_scale=_floored(states.std(axis=0)),
        action_size=tuple(usual_size(actions).tolist()),
        state_size=tuple(usual_size(states).tolist()),
        periods=periods,
    )


def wraps(states: Float[np.ndarray, "row joint"]) -> Float[np.ndarray, "joint"]:
    """A full turn, for each joint that leaps from one end of its range to the other; 0 for the rest.

    The first row does not count: some recorders store the last episode's final state there.
    """
    leaps, ranges = np.abs(np.diff(states[1:], axis=0)).max(axis=0, initial=0), np.ptp(states, axis=0)
    periods = np.zeros(states.shape[1])
    for turn in _TURNS:
        periods[(leaps > _WRAP_SHARE * turn) & (ranges <= 1.001 * turn)] = turn
    return periods


def _unwrapped(
    sample: Sequence[tuple[Episode, Rows]], kind: str
) -> tuple[list[tuple[Episode, Rows]], tuple[float, ...]]:
    periods = np.max([wraps(rows.states) for _, rows in sample], axis=0)
    if not periods.any():
        return list(sample), ()
    actions, states = _pooled(sample)
    turns = np.exp(2j * np.pi * states / np.where(periods > 0, periods, 1)).mean(axis=0)
    centres = np.angle(turns) * periods / (2 * np.pi)
    anchors = _find_anchors(sample[0][0].dataset, actions, states, kind)
    targets = origins_of(anchors, np.stack([centres, periods]))
    return [
        (
            episode,
            Rows(
                rows.frame_index, unwrapped(rows.actions, *targets), unwrapped(rows.states, centres, periods)
            ),
        )
        for episode, rows in sample
    ], tuple(periods.tolist())


def _find_anchors(
    dataset: Dataset,
    actions: Float[np.ndarray, "row action"],
    states: Float[np.ndarray, "row joint"],
    kind: str,
) -> tuple[int | None, ...]:
    count = actions.shape[1]
    if kind == "velocity":
        return (None,) * count
    wanted, measured = plain_names(dataset.action_names), plain_names(dataset.state_names)
    pairs = {index: measured.index(name) for index, name in enumerate(wanted) if name in measured}
    if not pairs and count != states.shape[1]:
        pairs = _followed(actions, states)
    if not pairs and (count == states.shape[1] or (kind == "absolute" and count < states.shape[1])):
        pairs = {index: index for index in range(count)}
    if kind == "absolute" and not pairs:
        raise UserError(
            f"The actions of {dataset} cannot be absolute targets: none of its {count} actions matches "
            f"one of its {states.shape[1]} states by name or position. Use --data.action_kind velocity."
        )
    if kind == "auto":
        pairs = {a: s for a, s in pairs.items() if not (wanted and _VELOCITY_NAME.search(wanted[a]))}
        moving = [(a, s) for a, s in pairs.items() if np.ptp(actions[:, a]) > 0 and np.ptp(states[:, s]) > 0]
        tracking = [np.corrcoef(actions[:, a], states[:, s])[0, 1] for a, s in moving]
        # Weighted by travel, so that the noise of joints at rest has no say.
        if (
            not moving
            or np.average(tracking, weights=[states[:, s].std() for _, s in moving]) < _TRACKING_CORRELATION
        ):
            pairs = {}
    return tuple(pairs.get(index) for index in range(count))


def _followed(
    actions: Float[np.ndarray, "row action"], states: Float[np.ndarray, "row joint"]
) -> dict[int, int]:
    """Each action with the joint that stays close to it, where neither names nor places pair them."""
    errors = np.stack([np.median(np.abs(states - column[:, None]), axis=0) for column in actions.T])
    errors = np.where(np.ptp(actions, axis=0)[:, None] > 0, errors / (states.std(axis=0) + 1e-12), np.inf)
    pairs = {action: int(row.argmin()) for action, row in enumerate(errors) if row.min() < _TRACKING_ERROR}
    pairs = {action: joint for action, joint in pairs.items() if errors[:, joint].argmin() == action}
    return pairs if 2 * len(pairs) >= min(errors.shape) else {}


def _sample(episodes: Sequence[Episode], at_most: int = _SAMPLE_EPISODES) -> list[tuple[Episode, Rows]]:
    """Readable episodes, evenly spread and capped in number."""
    sample = []
    for episode in episodes[:: -(-len(episodes) // at_most)]:
        try:
            sample.append((episode, episode.rows()))
        except EpisodeError:
            continue
    return sample


def _pooled(
    sample: Sequence[tuple[Episode, Rows]],
) -> tuple[Float[np.ndarray, "row action"], Float[np.ndarray, "row joint"]]:
    return (
        np.concatenate([_thinned(rows.actions) for _, rows in sample], dtype=np.float64),
        np.concatenate([_thinned(rows.states) for _, rows in sample], dtype=np.float64),
    )


def _thinned(values: Float[np.ndarray, "row joint"]) -> Float[np.ndarray, "kept joint"]:
    return values[:: len(values) // _SAMPLE_ROWS + 1]


def usual_size(values: Float[np.ndarray, "row joint"]) -> Float[np.ndarray, "joint"]:
    return np.quantile(np.abs(values), 0.98, axis=0)


def _floored(scale: Float[np.ndarray, "joint"]) -> tuple[float, ...]:
    """A joint that never moved must not have its noise blown up to the size of real motion."""
    floor = _MIN_SCALE_SHARE * np.median(scale[scale > 0]) if (scale > 0).any() else 1.0
    return tuple(np.maximum(scale, floor).tolist())


def _listing(names: Sequence[str]) -> str:
    return ", ".join(names) or "unnamed"
