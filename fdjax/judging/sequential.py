"""A test of two success rates that stays valid when the trials stop as soon as it is decided."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Duel(NamedTuple):
    evidence: float
    """The most that the e-value has been. With equal rates, it reaches x with a chance of 1/x at most."""
    decided_after: int | None
    first_is_better: bool | None
    """At that moment."""


def duel(first: Sequence[bool], second: Sequence[bool], alpha: float) -> Duel:
    """Over the pairs of their n-th trials. Each pair bets on the rates that the earlier pairs showed."""
    count = min(len(first), len(second))
    won = np.array([first[:count], second[:count]], float)
    rates = (won.cumsum(axis=1) - won + 0.5) / (np.arange(count) + 1)[None]
    common = rates.mean(axis=0, keepdims=True)
    bets = np.log(np.where(won, rates / common, (1 - rates) / (1 - common))).sum(axis=0).cumsum()
    evidence, crossed = float(np.exp(min(bets.max(initial=0), 700))), np.flatnonzero(bets >= -np.log(alpha))
    if not len(crossed):
        return Duel(evidence, None, None)
    after = int(crossed[0]) + 1
    return Duel(evidence, after, bool(won[0, :after].sum() > won[1, :after].sum()))
