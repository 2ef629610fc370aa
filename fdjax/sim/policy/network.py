"""A small flow-matching policy: a picture, the joints and an instruction to a chunk of actions."""

import re
import zlib
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Key, PRNGKeyArray, UInt8

from fdjax.nn.layers import Linear, Mlp, layer_norm
from fdjax.nn.weights import Init

SIDE = 64
CHUNK = 8
FLOW_STEPS = 4
HIDDEN = 64

_WORD_SLOTS = 512
_KEYPOINTS = 16
_SIGHT = 128
_WIDTH = 192
_DRAWS = 2
_WHEREABOUTS_WEIGHT = 0.5


class Prompt(NamedTuple):
    picture: UInt8[np.ndarray, "*batch side side 3"]
    joints: Float[np.ndarray, "*batch joint"]
    motion: Float[np.ndarray, "*batch joint"]
    """The joints' change since the frame before."""
    words: Float[np.ndarray, "*batch slot"]


class PolicyExample(NamedTuple):
    prompt: Prompt
    chunk: Float[np.ndarray, "*batch position joint"]
    """The next targets, less the present joints."""
    whereabouts: Float[np.ndarray, "*batch fact"]


class Scales(nnx.Variable):
    """Fixed before training."""


def bag_of_words(text: str) -> Float[np.ndarray, "slot"]:
    """Words are hashed, so any text can be read. One that training never saw has a random meaning."""
    slots = [zlib.crc32(word.encode()) % _WORD_SLOTS for word in re.findall(r"\w+", text.lower())]
    return np.bincount(slots, minlength=_WORD_SLOTS).astype(np.float32)


class _Eye(nnx.Module):
    """Convolutions without overlap, which are plain matrix products, and a spatial softmax."""

    def __init__(self, init: Init) -> None:
        self.fine = Linear(4 * 4 * 3, 32, jnp.float32, init)
        self.middle = Linear(4 * 32, 48, jnp.float32, init)
        self.coarse = Linear(4 * 48, 48, jnp.float32, init)
        self.heat = Linear(32, _KEYPOINTS, jnp.float32, init)
        self.out = Linear((SIDE // 16) ** 2 * 48 + 2 * _KEYPOINTS, _SIGHT, jnp.float32, init)

    def __call__(self, picture: Float[Array, "side side 3"]) -> Float[Array, "sight"]:
        fine = jax.nn.relu(self.fine(_merged(picture / 48 - 2.5, 4)))
        coarse = jax.nn.relu(self.coarse(_merged(jax.nn.relu(self.middle(_merged(fine, 2))), 2)))
        places = np.mgrid[-3 : 3 : len(fine) * 1j, -3 : 3 : len(fine) * 1j].reshape(2, -1).T
        keypoints = jax.nn.softmax(self.heat(fine).reshape(-1, _KEYPOINTS).T) @ places.astype(np.float32)
        return jax.nn.gelu(self.out(jnp.concatenate([coarse.ravel(), keypoints.ravel()])))


class FlowPolicy(nnx.Module):
    def __init__(self, joints: int, facts: int, init: Init) -> None:
        self.joint_mean, self.joint_scale, self.motion_scale = (
            Scales(np.ones(joints, np.float32)) for _ in range(3)
        )
        self.chunk_scale = Scales(np.ones((CHUNK, joints), np.float32))
        self.eye = _Eye(init)
        self.meanings = nnx.Param(init((_WORD_SLOTS, 16), 1.0))
        self.situation = Mlp(_SIGHT + 2 * joints + 16, _WIDTH, _WIDTH, jnp.float32, init)
        self.whereabouts = Linear(_WIDTH, facts, jnp.float32, init, zero=True)
        self.stem = Linear(CHUNK * joints + 8, _WIDTH, jnp.float32, init)
        self.blocks = nnx.List([Mlp(_WIDTH, _WIDTH, _WIDTH, jnp.float32, init) for _ in range(2)])
        self.spread = Linear(_WIDTH, CHUNK * HIDDEN, jnp.float32, init)
        self.head = Linear(HIDDEN, joints, jnp.float32, init, zero=True)

    def measure(self, sample: PolicyExample) -> None:
        """Take the scales of inputs and outputs from a batch."""
        joints = sample.prompt.joints
        self.joint_mean, self.joint_scale = Scales(joints.mean(axis=0)), Scales(joints.std(axis=0))
        self.motion_scale = Scales(sample.prompt.motion.std(axis=0))
        self.chunk_scale = Scales(sample.chunk.std(axis=0))

    def loss(self, example: PolicyExample, key: PRNGKeyArray) -> Float[Array, ""]:
        """Flow matching on a picture in other light, and the error in where things seem to be."""
        light_key, noise_key, time_key = jax.random.split(key, 3)
        gains = jax.random.uniform(light_key, (4,), minval=-1) * np.array([0.04, 0.04, 0.04, 0.2])
        situation = self._understand(example.prompt, 0.95 + gains[:3] + gains[3])
        chunk = example.chunk / self.chunk_scale[...]

        def velocity_error(noise: Array, time: Array) -> Array:
            end, _ = self._denoise(situation, (1 - time) * noise + time * chunk, time)
            # The velocity is (end - x) / (1 - time). The floor keeps the last moments from swamping the rest.
            return jnp.mean(jnp.square((end - chunk) / jnp.maximum(1 - time, 0.5)))

        flow = jax.vmap(velocity_error)(
            jax.random.normal(noise_key, (_DRAWS, *chunk.shape)), jax.random.uniform(time_key, (_DRAWS,))
        )
        lost = jnp.square(self.whereabouts(situation) - example.whereabouts)
        return flow.mean() + _WHEREABOUTS_WEIGHT * lost.mean()

    def sample(
        self, prompt: Prompt, noise: Float[Array, "position joint"]
    ) -> tuple[Float[Array, "position joint"], Float[Array, "step position hidden"]]:
        """Targets relative to the present joints, and the last hidden state at each of Euler's steps."""
        situation = self._understand(prompt, jnp.ones(3))

        def step(x: Array, time: Array) -> tuple[Array, Array]:
            end, hidden = self._denoise(situation, x, time)
            return x + (end - x) / (1 - time) / FLOW_STEPS, hidden

        chunk, hidden = jax.lax.scan(step, noise, jnp.arange(FLOW_STEPS) / FLOW_STEPS)
        return chunk * self.chunk_scale[...], hidden

    def _understand(self, prompt: Prompt, light: Float[Array, "3"]) -> Float[Array, "width"]:
        parts = [
            self.eye(prompt.picture * light[None, None]),
            (prompt.joints - self.joint_mean[...]) / self.joint_scale[...],
            prompt.motion / self.motion_scale[...],
            prompt.words @ self.meanings[...] / jnp.maximum(prompt.words.sum(), 1),
        ]
        return self.situation(jnp.concatenate(parts))

    def _denoise(
        self, situation: Float[Array, "width"], x: Float[Array, "position joint"], time: Float[Array, ""]
    ) -> tuple[Float[Array, "position joint"], Float[Array, "position hidden"]]:
        """The chunk that the flow ends at. Naming the velocity would spend width on carrying the noise."""
        clock = jnp.cos(jnp.pi * time * jnp.arange(1, 9) / 2)
        state = situation + self.stem(jnp.concatenate([time * x.ravel(), clock]))
        for block in self.blocks:
            state = state + block(layer_norm(state))
        hidden = jax.nn.gelu(self.spread(layer_norm(state))).reshape(CHUNK, HIDDEN)
        return self.head(hidden), hidden


def batch_loss(policy: FlowPolicy, examples: PolicyExample, keys: Key[Array, "batch"]) -> Float[Array, ""]:
    return jax.vmap(policy.loss)(examples, keys).mean()


def _merged(x: Float[Array, "rows columns channel"], side: int) -> Float[Array, "fewer fewer wider"]:
    """Each square of `side` places as one."""
    count = len(x) // side
    return x.reshape(count, side, count, -1).swapaxes(1, 2).reshape(count, count, -1)
