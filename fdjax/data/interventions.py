"""Where a person took over from the policy, as LeRobot's DAgger and HIL-SERL record it, or a retry did."""

from contextlib import suppress

import numpy as np
from jaxtyping import Bool

from fdjax.data.episodes import Episode
from fdjax.data.formats.columns import finite_numbers
from fdjax.errors import EpisodeError

_NAMES = ("intervention", "is_intervention", "fdjax_retry")


def intervention(episode: Episode) -> int | None:
    """The first row in which a person drove."""
    driven = _driven(episode)
    return int(driven.argmax()) if driven.any() else None


def is_teleoperated(episode: Episode) -> bool:
    """Whether a person drove throughout, so that it is a demonstration."""
    return bool(_driven(episode).all())


def was_taken_over(episode: Episode) -> bool:
    """Whether a person drove for a part of it, and the policy for the rest."""
    driven = _driven(episode)
    return bool(driven.any() and not driven.all())


def _driven(episode: Episode) -> Bool[np.ndarray, "row"]:
    driven = np.zeros(1, bool)
    for name in episode.dataset.info.features:
        if name.rpartition(".")[2] in _NAMES:
            with suppress(EpisodeError):  # Such rows show their fault when they are read.
                driven = driven | (finite_numbers(episode.column(name), 1, name)[:, 0] != 0)
    return driven
