"""Run by a Python without JAX: replays episodes through the installed runtime, and prints its verdicts."""

import json
import sys
from pathlib import Path

import numpy as np
from fdjax_runtime import Monitor

bundle, *files = sys.argv[1:]
monitor = Monitor.load(bundle)
rows = {}
for file in files:
    episode = dict(np.load(file))
    monitor.reset()
    scored = rows[Path(file).stem] = []
    for index, (frame, state, action) in enumerate(zip(*(episode[name] for name in "fsa"), strict=True)):
        verdict = monitor.observe({"wrist": frame}, state, time=index / episode["fps"])
        monitor.act(action)
        assert verdict.fault is None, verdict.reason
        if verdict.fresh:
            scored.append((index, verdict.score, verdict.alarm))
assert not any(sys.modules.get(name) for name in ("jax", "fdjax", "scipy", "pydantic", "jaxtyping"))
print(json.dumps(rows))
