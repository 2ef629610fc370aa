"""Curves, pictures and reports without a model."""

import numpy as np

from fdjax.data.labels import Label
from fdjax.evaluation.assessment import Stored, assess
from fdjax.evaluation.curves import Curve
from fdjax.evaluation.media import Media
from fdjax.evaluation.metrics import Case
from fdjax.evaluation.report import write_report
from fdjax.evaluation.verdicts import Entry
from fdjax.runtime.score.conformal import Threshold

LEAD, STRIDE = 2, 3
"""The source has 30 frames a second, so step k scores frame 6 + 3k."""
SUCCESS = Label(True)
AT_ONE = Stored(0.05, False, False, {"stack": Threshold(1.0, 19)})


def curve(index, scores, task="stack"):
    frames = STRIDE * (LEAD + np.arange(len(scores)))
    return Curve(index, task, 30.0, frames, np.array(scores, float), ("wrist: worst patches",) * len(scores))


def case(scores, label=SUCCESS, task="stack"):
    return Case(curve(0, scores, task), label)


def entry(index, scores, label=None, task="stack", used_for=None):
    return Entry(curve(index, scores, task), task, label, used_for)


def numbered(tick, height=32, width=48):
    """Six bars that spell the tick in binary, the lowest bit on the left."""
    bars = np.repeat(255 * (tick >> np.arange(6) & 1), width // 6).astype(np.uint8)
    return np.tile(bars[None, :, None], (height, 1, 3))


def number_in(picture):
    row = picture[len(picture) // 2, :, 1]
    return sum(int(row[(2 * bit + 1) * len(row) // 12] > 127) << bit for bit in range(6))


def write(out, entries, stored=None, *, views=("wrist",), video=True, **options):
    """The heat is all in row 1, column 3 of the last camera's 3 by 4 patches."""
    assessment = assess(entries, stored, **options)

    def media(index):
        steps = len(assessment.curves[index].scores)
        heat = np.zeros((steps, len(views), 3, 4))
        heat[:, -1, 1, 3] = 1
        ticks = np.arange(LEAD + steps)
        return Media(STRIDE * ticks, heat, [map(numbered, ticks) for _ in views] if video else [])

    return write_report(out, assessment, media, views, 10.0)
