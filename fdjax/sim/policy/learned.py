"""A trained flow policy, frozen, as the simulator's protocol wants it."""

from collections import deque
from functools import partial
from pathlib import Path

import jax
import numpy as np
from flax import nnx
from jaxtyping import Float

from fdjax.errors import UserError
from fdjax.nn.weights import restored
from fdjax.runs.tensor_files import read_tensors
from fdjax.runtime.score.images import prepare_image
from fdjax.sim.policy.network import CHUNK, SIDE, FlowPolicy, Prompt, bag_of_words
from fdjax.sim.protocol import Decision, Observation
from fdjax.sim.state import JOINTS, Joints

WEIGHTS_FILE = "policy.safetensors"

_EXECUTED = 4
_FACTS = 8
build_policy = partial(FlowPolicy, len(JOINTS), _FACTS)


class LearnedPolicy:
    """Looks through the wrist camera at every fourth frame, and plays the first half of the chunk."""

    fps = 10

    def __init__(self, folder: str | Path) -> None:
        path = Path(folder) / WEIGHTS_FILE
        if not path.is_file():
            raise UserError(
                f"{folder} holds no trained policy. Make one with: fdjax sim policy --out {folder}"
            )
        graph, state = nnx.split(restored(build_policy, read_tensors(path)))
        self._sample = jax.jit(lambda prompt, noise: nnx.merge(graph, state).sample(prompt, noise))
        self._queue: deque[Decision] = deque()
        self.reset(0)

    def reset(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._before: Joints | None = None
        self._queue.clear()

    def act(self, observation: Observation) -> Decision:
        joints = observation.joints.astype(np.float32)
        if not self._queue:
            prompt = Prompt(
                prepare_image(observation.images["wrist"], SIDE),
                joints,
                joints - (joints if self._before is None else self._before),
                bag_of_words(observation.instruction),
            )
            noise = self._rng.standard_normal((CHUNK, len(joints)), np.float32)
            chunk, hidden = jax.device_get(self._sample(prompt, noise))
            features = {
                f"hidden.{position}_{step}": vector
                for step, states in _reductions(hidden).items()
                for position, vector in _reductions(states).items()
            }
            self._queue.extend(Decision(joints + offset, features) for offset in chunk[:_EXECUTED])
        self._before = joints
        return self._queue.popleft()


def _reductions(values: Float[np.ndarray, "count *rest"]) -> dict[str, Float[np.ndarray, "*rest"]]:
    return {"first": values[0], "last": values[-1], "mean": values.mean(axis=0)}
