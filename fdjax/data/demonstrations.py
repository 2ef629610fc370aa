"""Telling demonstrations from a policy's rollouts, and one policy from another, in a dataset of both."""

import logging
from collections.abc import Sequence

from fdjax.data.episodes import Episode
from fdjax.data.interventions import is_teleoperated
from fdjax.errors import UserError

_log = logging.getLogger(__name__)

_POLICY_COLUMN = "policy_type"


def is_demonstration(episode: Episode) -> bool:
    """By `data.demonstrations`. Without that setting or its column, none is known to be."""
    column, _, value = episode.dataset.settings.demonstrations.partition("=")
    return bool(value) and _plain(_text(episode, column.strip())) == _plain(value)


def check_demonstrations(episodes: Sequence[Episode]) -> None:
    """Refuse a `data.demonstrations` that matches none of a dataset's episodes."""
    if not any(map(is_demonstration, episodes)):
        dataset = episodes[0].dataset
        column = dataset.settings.demonstrations.partition("=")[0].strip()
        _check_column(episodes, column, "data.demonstrations")
        values = sorted({_text(episode, column) for episode in episodes})
        raise UserError(
            f"None of these episodes of {dataset} has {dataset.settings.demonstrations}. They have: "
            f"{', '.join(values[:10])}. Check --data.demonstrations and --episodes."
        )


def without_demonstrations(episodes: Sequence[Episode]) -> list[Episode]:
    """A threshold and a detection rate are a policy's. A person's episodes would distort both."""
    rollouts = [
        episode for episode in episodes if not (is_demonstration(episode) or is_teleoperated(episode))
    ]
    rule = episodes[0].dataset.settings.demonstrations or "a person drove throughout"
    if not rollouts:
        raise UserError(
            f"All of these episodes are demonstrations ({rule}). Choose a policy's rollouts, or pass "
            "--data.demonstrations '' to take them all the same."
        )
    if len(rollouts) < len(episodes):
        _log.info("Leaving out %d demonstrations (%s).", len(episodes) - len(rollouts), rule)
    return rollouts


def policies(episodes: Sequence[Episode]) -> list[str]:
    """The policy behind each episode; empty where the dataset does not say."""
    if column := episodes[0].dataset.settings.policy_column:
        _check_column(episodes, column, "data.policy_column")
    return [_text(episode, column or _POLICY_COLUMN) for episode in episodes]


def _check_column(episodes: Sequence[Episode], column: str, setting: str) -> None:
    columns = dict.fromkeys(name for episode in episodes for name in episode.meta.fields)
    if column not in columns:
        raise UserError(
            f"The episodes table of {episodes[0].dataset} has no column {column!r}. It has: "
            f"{', '.join(columns)}. Name the right one in --{setting}."
        )


def _text(episode: Episode, column: str) -> str:
    value = episode.meta.fields.get(column)
    return "" if value is None else str(value).strip()


def _plain(text: str) -> str:
    return text.strip().casefold().removesuffix(".0")
