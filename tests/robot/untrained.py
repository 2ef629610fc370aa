"""A run of any settings with random weights, made without training."""

from functools import partial

import jax.numpy as jnp
import numpy as np

from fdjax.data.clips import Clip, Motion
from fdjax.data.robot import Robot
from fdjax.detectors.choice import build_detector
from fdjax.models.dinov2 import Dinov2
from fdjax.models.layouts import WindowShape
from fdjax.models.vae import Vae
from fdjax.models.weights import initialised, tensors_of
from fdjax.pipeline.held_out import store_held_out
from fdjax.pipeline.run import Record, Run, write_record
from fdjax.pipeline.tensor_files import write_tensors
from fdjax.runtime.reference import Reference

JOINTS = 6


def untrained_run(folder, settings, trunk, features=None, demonstration_ticks=30, held_out_ticks=12):
    """`features` is the shape of the precomputed ones, where there is no `trunk`."""
    random = np.random.default_rng(0)
    rows, columns, depth = features or (trunk.grid, trunk.grid, trunk.width * len(trunk.blocks))
    views, substeps = len(settings.data.cameras or settings.data.features), settings.data.substeps
    names, ones = tuple(f"joint{index}.pos" for index in range(JOINTS)), (1.0,) * JOINTS
    robot = Robot(names, names, tuple(range(JOINTS)), (False,) * JOINTS, ones, ones, ones, ones, ones)
    window = WindowShape(views, rows, columns, settings.vae.channels, substeps * JOINTS)
    unrecorded = {"versions": {}, "inputs": "", "trained": (), "held_out": (), "left_out": ()}
    record = Record(settings=settings, robot=robot, trunk=trunk, features=depth, window=window, **unrecorded)
    run = Run(folder, record, settings)
    write_record(folder, record)

    def clip(ticks):
        states = 1 + 0.1 * random.standard_normal((ticks, JOINTS), np.float32)
        latents = random.standard_normal((views, ticks, rows, columns, window.channels), np.float32)
        return Clip(tuple(latents), Motion(states[1:, None].repeat(substeps, axis=1), states, states))

    builders = {
        "vae": partial(Vae, record.feature_shape, settings.vae, jnp.float32),
        "detector": partial(build_detector, window, settings),
    } | ({"trunk": partial(Dinov2, trunk, jnp.float32)} if trunk else {})
    for part, build in builders.items():
        tensors = tensors_of(initialised(build, 0))
        write_tensors(
            run.tensor_file(part), {name: _stirred(value, random) for name, value in tensors.items()}
        )
    store_held_out(run, [clip(held_out_ticks)])
    demonstrations = [[clip(demonstration_ticks).stream] for _ in range(3)]
    reference = Reference.fit(demonstrations, run.windowing.lead, ones, ones)
    write_tensors(run.tensor_file("reference"), reference.tensors())
    return folder


def _stirred(tensor, random):
    """A tensor that starts at zero or one would hide a twin that ignores it."""
    noise = random.standard_normal(tensor.shape, np.float32)
    if tensor.any():
        return tensor * (1 + np.float32(0.1) * noise)
    return noise * np.float32(0.5 / len(tensor) ** 0.5 if tensor.ndim == 2 else 0.05)
