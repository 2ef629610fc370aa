"""For the tests of parts from outside the package."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
BRIEF = {"vae_train.steps": 20, "train.steps": 20, "augment.relit_copies": 0}


def flags(settings):
    def text(value):
        return ",".join(map(str, value)) if isinstance(value, list) else str(value)

    return [f"--{name}={text(value)}" for name, value in settings.items()]


def live(monitor, episode):
    """The verdicts that carry a new score, of a toy episode."""
    monitor.reset()
    verdicts = []
    for tick, frame in enumerate(episode.frames):
        verdicts.append(monitor.observe({"wrist": frame}, episode.states[tick], time=tick / 10))
        monitor.act(episode.actions[tick])
    assert not verdicts[-1].fault, verdicts[-1].reason
    return [verdict for verdict in verdicts if verdict.fresh]


def on_the_robot(code, bundle, episode, *arguments):
    """Run `code` with the bundle's own runtime, where neither fdjax nor JAX can be imported.

    It has `bundle`, `arguments`, and the episode's `frames`, `states` and `actions`, and prints JSON.
    """
    np.savez(path := bundle.parent / "episode.npz", episode.frames, episode.states, episode.actions)
    start = (
        "import json, sys; import numpy as np; sys.modules.update(fdjax=None, jax=None); "
        "_, bundle, path, *arguments = sys.argv; frames, states, actions = np.load(path).values()\n"
    )
    command = [sys.executable, "-c", start + code, *map(str, (bundle, path, *arguments))]
    environment = os.environ | {"PYTHONPATH": str(bundle / "runtime"), "PYTHONDONTWRITEBYTECODE": "1"}
    result = subprocess.run(command, env=environment, cwd=bundle.parent, capture_output=True, text=True)
    assert not result.returncode, result.stderr
    return json.loads(result.stdout)
