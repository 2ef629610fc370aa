"""fdjax's programs against barer JAX: a solver in `lax.scan`, and `jax.pmap`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fdjax.bench.timing import race
from fdjax.bench.workloads import Rig
from fdjax.cluster.devices import AXIS, SPLIT, compiler_options, place
from fdjax.detectors.world_model.inverse_transport import InverseTransport
from fdjax.flow.matching import Velocity
from fdjax.runtime.score.windows import Window
from fdjax.training.inference import Inference
from peers.lines import Line, Setup, versus

SECONDS = 4


def scanned_noise(velocity: Velocity, data: jax.Array, steps: int) -> jax.Array:
    """Kutta's 3/8 rule from time 1 to 0."""
    size = -1 / steps

    def step(point: jax.Array, time: jax.Array) -> tuple[jax.Array, None]:
        first = velocity(point, time)
        second = velocity(point + size * first / 3, time + size / 3)
        third = velocity(point + size * (second - first / 3), time + 2 * size / 3)
        fourth = velocity(point + size * (first - second + third), time + size)
        return point + size * (first + 3 * (second + third) + fourth) / 8, None

    return jax.lax.scan(step, data, 1 + size * jnp.arange(steps))[0]


def scanned_surprise(detector: InverseTransport, windows: Window) -> jax.Array:
    def surprise(window: Window) -> jax.Array:
        context = detector.model.context(window.history, window.actions)
        missed = (window.target - context.mean) / context.spread
        return jnp.square(scanned_noise(partial(detector.model.velocity, context), missed, 1)).sum(axis=-1)

    return jax.vmap(surprise)(windows)


def solver(setup: Setup) -> Iterator[Line]:
    batch = 8 if jax.default_backend() == "cpu" else 128
    for config in ("small", "base"):
        rig = setup.rig(config, batch, score_readout="published")
        bare = Inference(rig.run.detector(), scanned_surprise, batch)
        works = {
            "diffrax": rig.scorer.call,
            "scan": partial(bare.launch, place(rig.windows, SPLIT, rig.mesh)),
        }
        if not np.allclose(works["diffrax"]().surprise.sum(), works["scan"]().sum(), rtol=0.01):
            raise SystemExit("The two solvers disagree.")
        title = f"`{config}` scorer: diffrax against a bare `lax.scan`, batch {batch}"
        yield versus("Like for like", title, race(works, SECONDS), rig.size)


def pmap(setup: Setup) -> Iterator[Line]:
    rig = setup.rig("small", 8)
    for name, work, inference, batch in (
        ("trunk", rig.trunk, rig.encoder.trunk, (rig.frames,)),
        ("scorer", rig.scorer, rig.kernel, rig.cuts),
    ):
        arguments = inference.weights, shares(batch[0], rig), batch[1:]
        works = {"fdjax": work.call, "pmap": partial(pmapped(inference.kernel, *arguments), *arguments)}
        title = f"`small` {name} against the same kernel under `jax.pmap`, {rig.mesh.size} x 8"
        yield versus("Like for like", title, race(works, SECONDS), rig.size)


def shares(batch: Any, rig: Rig) -> Any:
    return place(jax.tree.map(lambda x: x.reshape(rig.mesh.size, -1, *x.shape[1:]), batch), SPLIT, rig.mesh)


def pmapped(kernel: Callable[..., Any], *arguments: Any) -> Any:
    """With fdjax's compiler options."""
    lowered = jax.pmap(kernel, AXIS, in_axes=(None, 0, None)).lower(*arguments)
    return lowered.compile(compiler_options(jax.default_backend(), training=False) or None)
