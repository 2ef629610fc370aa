from typing import NamedTuple
import numpy as np
from dataclasses import dataclass
REVISION=0
class Trace(NamedTuple):
    surprise: np.ndarray
    change: np.ndarray
    commands: np.ndarray
    origins: np.ndarray
    states: np.ndarray
def visual_change(l): return np.square(np.diff(l,axis=0)).mean(axis=(1,2,3))
@dataclass(frozen=True)
class Readout:
    a: int=0
    @classmethod
    def fit(cls,*a): return cls()
    def read(self,t): return t.surprise.sum(axis=(1,2,3)).astype(float), ("sum",)*len(t.surprise), t.surprise/t.surprise.max(axis=(1,2,3),keepdims=True)
