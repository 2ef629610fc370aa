"""The channels that read the detector's surprise."""

from __future__ import annotations

import numpy as np

from ..trace import Trace, recent, whereabouts, worst
from .protocol import Channel, PatchValues

_WORST_SHARE = 1 / 16
_PATCH_FLOOR = 0.3


class WholeView(Channel):
    name, history, weight, least_unit = "whole view", 2, 0.8, 0.1
    default = False

    def read(self, trace: Trace) -> PatchValues:
        # An event surprises every window that spans it; a glitch in one frame does not last two steps.
        means = np.log(trace.surprise.mean(axis=(2, 3)) + 1e-6)
        return PatchValues(recent(means, self.history).min(axis=-1), trace.surprise)

    def explain(self, trace: Trace) -> str:
        return "The view as a whole did not follow the commands."


class WorstPatches(Channel):
    name, history, weight, least_unit = "worst patches", 4, 0.7, 0.1

    def read(self, trace: Trace) -> PatchValues:
        lasting = recent(np.log(trace.surprise + _PATCH_FLOOR), self.history)[-trace.steps :].mean(axis=-1)
        return PatchValues(worst(lasting, _WORST_SHARE), np.exp(lasting) - _PATCH_FLOOR)

    def explain(self, trace: Trace) -> str:
        patches = self.read(trace).newest
        return f"Something small, in {whereabouts(patches)} of the view, did not follow the commands."
