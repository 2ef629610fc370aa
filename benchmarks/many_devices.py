"""Compile a preset for many devices, and read memory and exchanges from the programs. Nothing is run.

python benchmarks/many_devices.py [--config base] [--devices 64] [--batch 4096]

The devices are simulated by XLA's CPU backend, whose buffers are not those of a GPU or a TPU.
"""

import argparse
import math
import os
import re
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding

from fdjax.cluster.devices import SPLIT, STACKED, WHOLE, data_mesh, over_devices
from fdjax.config.loading import load_settings
from fdjax.config.settings import Settings
from fdjax.config.training import ClusterSettings
from fdjax.data.windows.pools import Common, Draws, Share
from fdjax.data.windows.trajectories import Windowing
from fdjax.detectors.choice import build_detector
from fdjax.detectors.protocol import WindowShape, batch_evidence, batch_loss
from fdjax.encoders.dinov2 import Dinov2, TrunkShape
from fdjax.encoders.vae import Vae, unit_features
from fdjax.nn.weights import initialised
from fdjax.runtime.score.robot import RobotSpec
from fdjax.runtime.score.windows import Window
from fdjax.stages.window_feed import examples
from fdjax.training.inference import Inference
from fdjax.training.kernels import Kernels

JOINTS = 6
STEPS_PER_DISPATCH = 8
TRAINING = {
    "data parallel": ClusterSettings(),
    "`shard_parameters`": ClusterSettings(shard_parameters=True),
    "`rematerialise`": ClusterSettings(rematerialise=True),
}
COLLECTIVE = re.compile(
    r"= (.*?) (all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute|collective-broadcast|send)"
    r"(?:-start)?\("
)
ARRAY = re.compile(r"[a-z]+(\d*)\[([\d,]*)\]")


def sent_bytes(program: str, devices: int) -> float:
    """By one device, if each collective runs once, around a ring."""
    per_result_byte = {
        "all-reduce": 2 * (devices - 1) / devices,
        "all-gather": (devices - 1) / devices,
        "reduce-scatter": devices - 1,
    }
    return sum(
        per_result_byte.get(kind, 1)
        * int(bits or 8)
        / 8
        * math.prod(map(int, filter(None, shape.split(","))))
        for result, kind in COLLECTIVE.findall(program)
        for bits, shape in ARRAY.findall(result)
    )


def shaped(shape: tuple[int, ...], spec: Any, dtype: Any = np.float32) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(data_mesh(), spec))


def pool(settings: Settings, shape: WindowShape) -> tuple[Share, Common]:
    """A full one."""
    frame, devices = (1, shape.rows, shape.columns, shape.channels), data_mesh().size
    ticks = int(settings.train.resident_gb * 1e9 / (4 * math.prod(frame)))
    return Share(
        shaped((devices, ticks // devices, *frame), SPLIT), shaped((devices,), SPLIT, np.int32)
    ), Common(
        shaped((ticks, settings.data.substeps, JOINTS), WHOLE),
        shaped((ticks, JOINTS), WHOLE),
        shaped((1024, shape.history + shape.horizon), WHOLE, np.int32),
    )


def windows(shape: WindowShape, batch: int) -> Window:
    frame = shape.rows, shape.columns, shape.channels
    shapes = [(1, shape.history, *frame), (shape.horizon, shape.action_features), (1, *frame), (1, *frame)]
    return Window(*(shaped((batch, *part), SPLIT) for part in shapes))


def report(name: str, function: Any, *arguments: Any) -> float:
    """Prints a row, and returns the bytes sent."""
    compiled = function.lower(*arguments).compile()
    memory, sent = compiled.memory_analysis(), sent_bytes(compiled.as_text(), data_mesh().size)
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    cells = [held / 1e6, memory.temp_size_in_bytes / 1e6, sent / 1e6]
    print(f"| {name} | {' | '.join(f'{cell:,.1f}' for cell in cells)} |", flush=True)
    return sent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="base")
    parser.add_argument("--devices", type=int, default=64)
    parser.add_argument("--batch", type=int, default=4096)
    given = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    # Only the machine code is left unoptimised, which is never run. Buffers and collectives come before it.
    os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
    jax.config.update("jax_num_cpu_devices", given.devices)
    settings = load_settings(given.config, {"train.batch": given.batch, "compute.precision": "bfloat16"})
    mesh, side = data_mesh(), settings.trunk.image_size
    # DINOv2-S with registers.
    trunk = TrunkShape(384, 6, 1536, 4, 1e-6, side, settings.trunk.blocks, settings.trunk.final_norm)
    shape = WindowShape(
        1, trunk.grid, trunk.grid, settings.vae.channels, settings.data.substeps * JOINTS, 4, 4
    )
    features = (trunk.grid, trunk.grid, trunk.width * len(trunk.blocks))
    build, ones = partial(build_detector, shape, settings), (1.0,) * JOINTS
    robot = RobotSpec((), (), tuple(range(JOINTS)), (False,) * JOINTS, *(ones,) * 5)
    cut = partial(examples, Windowing(settings.model, robot), settings.augment.noise)

    print("| Program | Arguments and results, MB | Temporaries, MB | Sent per step, MB |\n|---|---|---|---|")
    for name, cluster in TRAINING.items():
        kernels = Kernels(initialised(build, 0), batch_loss, settings.train, cluster, 0, mesh, cut)
        state = jax.tree.map(
            lambda leaf, spec: shaped(leaf.shape, spec, leaf.dtype),
            kernels.start,
            kernels.sharding.specs(kernels.start),
        )
        sent = report(
            f"Train step, {name}",
            kernels.steps,
            state,
            Draws(*[shaped((STEPS_PER_DISPATCH, given.batch, 2), STACKED, np.int32)] * 4),
            shaped((), WHOLE, np.int32),
            pool(settings, shape),
        )
        assert sent > 0, "the gradient's exchange was not found in the program"

    scoring = {
        "trunk": (
            partial(Dinov2, trunk, jnp.bfloat16),
            lambda trunk, pixels: unit_features(trunk(pixels)),
            shaped((given.batch, side, side, 3), SPLIT, np.float32),
        ),
        "VAE": (
            partial(Vae, features, settings.vae, jnp.bfloat16),
            Vae.__call__,
            shaped((given.batch, *features), SPLIT, np.float16),
        ),
        "world model": (
            build,
            partial(batch_evidence, settings=settings.score),
            windows(shape, given.batch),
        ),
    }
    for name, (network, apply, batch) in scoring.items():
        # On one device, so that the weights are not copied to all.
        kernel = Inference(initialised(network, 0), apply, 1, jax.make_mesh((1,), mesh.axis_names))
        weights = [shaped(weight.shape, WHOLE, weight.dtype) for weight in kernel.weights]
        sent = report(f"Scoring: {name}", over_devices(kernel.kernel, mesh, SPLIT), weights, batch)
        assert sent == 0, "these networks must exchange nothing"
    print(f"\nThe world model has {sum(weight.size for weight in kernels.start.weights):,} parameters.")


if __name__ == "__main__":
    main()
