"""A success rate from a judge's outcomes and a few labels. The interval holds however poor the judge."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

_DRAWS = 4000
# Jeffreys' half gives too short an interval where a few labels show no error, although there are some.
_PRIOR_ERRORS = 0.7


class Rate(NamedTuple):
    value: float
    low: float
    high: float


def judged_rate(judged: Sequence[bool]) -> Rate:
    """The judge's own, with Jeffreys' 95% interval. It leaves the judge's errors out."""
    won, count = sum(judged), len(judged)
    low, high = betaincinv(won + 0.5, count - won + 0.5, [0.025, 0.975]).tolist()
    return Rate(won / count, low * (won > 0), max(high, won == count))


def corrected_rate(judged: Sequence[bool], sampled: Sequence[bool | None]) -> Rate:
    """`sampled` has the true outcome of the episodes in a random sample, and None for the others.

    The episodes are stratified by the judge's outcome, and the labels tell how often it errs in each stratum.
    """
    random, count = np.random.default_rng(0), len(judged)
    value, draws = 0.0, np.zeros((2, _DRAWS))
    for said in (False, True):
        own = [truth for guess, truth in zip(judged, sampled, strict=True) if guess == said]
        won, lost, unknown = own.count(True), own.count(False), own.count(None)
        value += won + unknown * (won / (won + lost) if won + lost else said)
        for side, prior in zip(draws, (1 - _PRIOR_ERRORS, _PRIOR_ERRORS), strict=True):
            side += won + random.binomial(unknown, random.beta(won + prior, lost + 1 - prior, _DRAWS))
    # These episodes are themselves a sample of what the policy does.
    low = np.quantile(random.beta(draws[0] + 1 - _PRIOR_ERRORS, count - draws[0] + _PRIOR_ERRORS), 0.025)
    high = np.quantile(random.beta(draws[1] + _PRIOR_ERRORS, count - draws[1] + 1 - _PRIOR_ERRORS), 0.975)
    return Rate(value / count, min(float(low), value / count), max(float(high), value / count))
