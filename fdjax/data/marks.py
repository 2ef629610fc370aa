"""Recognising a recording by some of its rows, after others were cut or it was thinned."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np

from fdjax.data.episodes import Rows

_KEPT, _ENOUGH = 12, 3


def row_marks(rows: Rows) -> set[str]:
    joints = np.hstack([rows.actions, rows.states])
    return {hashlib.blake2b(row.tobytes(), digest_size=6).hexdigest() for row in joints}


def kept_marks(rows: Rows) -> str:
    """The least, which are the same rows wherever they stand in a copy."""
    return " ".join(sorted(row_marks(rows))[:_KEPT])


def telling_marks(kept: Iterable[str]) -> set[str]:
    """Without those of several recordings, such as a home pose's."""
    counts = Counter(mark for marks in kept for mark in marks.split())
    return {mark for mark, count in counts.items() if count == 1}


def shares_rows(rows: Rows, known: Collection[str]) -> bool:
    return sum(mark in known for mark in row_marks(rows)) >= _ENOUGH
