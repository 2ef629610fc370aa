"""Episodes whose joints or commands are broken, or disagree with those of the rest."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from fdjax.data.episodes import Episode, Rows
from fdjax.data.robot import usual_size
from fdjax.runtime.score.robot import grippers, other_units

_STUCK_SECONDS = 1.0
_REAL_MOVE = 0.25
"""Of the median range of an episode's commands."""
_TRACKING = 0.7


class RowTraits(NamedTuple):
    """In JSON values."""

    fault: str
    """What is wrong with the episode, whatever the others are like."""
    states: list[float]
    actions: list[float]
    """Both are usual magnitudes."""
    unmoved: list[str]
    """The joints that ignore their targets."""
    tracks: bool
    """Whether the commands are targets of the joints."""


def row_traits(episode: Episode, rows: Rows) -> RowTraits:
    dataset, ranges = episode.dataset, np.ptp(rows.actions, axis=0)
    # A switch has no joint to show for it, and jaws may press on an object.
    switches = np.array([len(np.unique(column)) <= 2 for column in rows.actions.T])
    moving = (ranges > _REAL_MOVE * np.median(ranges)) & ~switches
    fault = ""
    if not rows.actions.any() and np.ptp(rows.states, axis=0).any():
        fault = "its joints move, but every action is 0"
    elif (row := _stuck_at(rows, moving, grippers(dataset.action_names), dataset.info.fps)) is not None:
        fault = f"its state is stuck from row {row}, while the actions go on"
    tracks, unmoved = _tracks(rows), []
    if tracks:
        names = dataset.state_names or [str(joint) for joint in range(len(ranges))]
        unmoved = [names[joint] for joint in np.flatnonzero(moving & (np.ptp(rows.states, axis=0) == 0))]
    return RowTraits(
        fault, usual_size(rows.states).tolist(), usual_size(rows.actions).tolist(), unmoved, tracks
    )


def odd_rows(traits: Sequence[RowTraits]) -> list[str]:
    """Why each of one dataset's episodes is unusable; empty for those that are sound."""
    if not traits:
        return []
    states, actions = (
        _middle([getattr(each, column) for each in traits]) for column in ("states", "actions")
    )
    unmoved, targets = (
        Counter(name for each in traits for name in each.unmoved),
        _most(each.tracks for each in traits),
    )

    def reason(own: RowTraits) -> str:
        for column, sizes, usual, positions in (
            ("state", own.states, states, True),
            ("action", own.actions, actions, targets),
        ):
            if (
                len(sizes) == len(usual)
                and (ratio := other_units(np.array(sizes), usual, positions)) is not None
            ):
                return (
                    f"its {column} is {ratio:.3g} times as large as in most episodes, so it is in other units"
                )
        stuck = [name for name in own.unmoved if 2 * unmoved[name] <= len(traits)]
        return f"joint {stuck[0]} is stuck, while its target moves" if stuck else ""

    return [each.fault or reason(each) for each in traits]


def _most(votes: Iterable[bool]) -> bool:
    return bool(np.mean(list(votes)) > 0.5)


def _middle(sizes: Sequence[list[float]]) -> Float[np.ndarray, "value"]:
    """One episode's, since a median would fall between two kinds of unit."""
    return np.array(sorted(sizes, key=np.median)[len(sizes) // 2])


def _stuck_at(rows: Rows, moving: Bool[np.ndarray, "action"], jaws: Sequence[int], fps: float) -> int | None:
    """The start of a second in which no joint changes by a bit, while commands cover half of their range."""
    actions = np.delete(rows.actions, [*np.flatnonzero(~moving), *jaws], axis=1)
    changes = np.flatnonzero(np.diff(rows.states, axis=0).any(axis=1)) + 1
    for start, stop in pairwise([0, *changes.tolist(), len(rows.states)]):
        if stop - start >= min(_STUCK_SECONDS * fps, len(rows.states)) and actions.size:
            covered = np.ptp(actions[start:stop], axis=0) > np.ptp(actions, axis=0) / 2
            if covered.sum() >= min(2, len(covered)):
                return start
    return None


def _tracks(rows: Rows) -> bool:
    if rows.actions.shape != rows.states.shape:
        return False
    actions, states = (part - part.mean(axis=0) for part in (rows.actions.astype(float), rows.states))
    norms = np.linalg.norm(actions, axis=0) * np.linalg.norm(states, axis=0)
    return bool(
        norms.any() and np.median((actions * states).sum(axis=0)[norms > 0] / norms[norms > 0]) > _TRACKING
    )
