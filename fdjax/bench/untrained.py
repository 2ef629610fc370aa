"""A run with random weights, made without training or a download. Weights do not change the time."""

import re
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from fdjax.bench.made_up import JOINTS, random_trajectory
from fdjax.config.loading import override
from fdjax.config.settings import Settings, TrunkSettings
from fdjax.detectors.protocol import WindowShape
from fdjax.encoders.choice import trunk_class
from fdjax.encoders.dinov2 import PATCH, Dinov2, TrunkShape
from fdjax.encoders.dinov2_weights import trunk_shape
from fdjax.encoders.vae import Vae
from fdjax.errors import UserError
from fdjax.nn.weights import initialised, tensors_of
from fdjax.runs.folder import CameraModel
from fdjax.runs.held_out import store_held_out
from fdjax.runs.record import CameraRecord, write_record
from fdjax.runs.tensor_files import write_tensors
from fdjax.runtime.bundle.folder import POSE_MODEL
from fdjax.runtime.plugins import is_outside
from fdjax.runtime.score.channels.protocol import Demonstrations
from fdjax.runtime.score.robot import RobotSpec
from fdjax.stages.channel_stage import fit_channels
from fdjax.stages.plan import with_parts
from fdjax.storage.files import read_json

_WIDTH_AND_DEPTH = {"small": (384, 12), "base": (768, 12), "large": (1024, 24)}
_HEAD_WIDTH = 64


def offline_trunk(settings: TrunkSettings) -> TrunkShape:
    """Of a folder's checkpoint, or of one of the hub's, whose shapes are known."""
    if is_outside(settings.kind):
        raise UserError("bench makes up the weights of DINOv2 alone. Time `fdjax score` for another trunk.")
    trunk_class(settings)
    if (folder := Path(settings.weights).expanduser()).is_dir():
        return trunk_shape(read_json(folder / "config.json"), settings)
    match = re.fullmatch(r"facebook/dinov2(-with-registers)?-(small|base|large)", settings.weights)
    if match is None:
        raise UserError(
            f"The shape of {settings.weights} is not known without a download. Set --trunk.weights to a "
            "folder with its config.json."
        )
    width, depth = _WIDTH_AND_DEPTH[match[2]]
    config = {
        "model_type": "dinov2",
        "hidden_act": "gelu",
        "patch_size": PATCH,
        "qkv_bias": True,
        "hidden_size": width,
        "num_hidden_layers": depth,
        "num_attention_heads": width // _HEAD_WIDTH,
        "mlp_ratio": 4,
        "num_register_tokens": 4 if match[1] else 0,
        "layer_norm_eps": 1e-6,
    }
    return trunk_shape(config, settings)


def untrained_run(
    folder: Path,
    settings: Settings,
    trunk: TrunkShape | None,
    features: tuple[int, int, int] = (1, 1, 1),
    demonstration_ticks: int = 30,
    held_out_ticks: int = 12,
) -> CameraModel:
    """`features` is the shape of the precomputed ones, where there is no `trunk`."""
    random = np.random.default_rng(0)
    settings = with_parts(override(settings, {"trunk.image_size": trunk.image_size} if trunk else {}))
    rows, columns, depth = (trunk.grid, trunk.grid, trunk.width * len(trunk.blocks)) if trunk else features
    views, ones = len(settings.data.cameras or settings.data.features), (1.0,) * len(JOINTS)
    robot = RobotSpec(JOINTS, JOINTS, tuple(range(len(JOINTS))), (False,) * len(JOINTS), *(ones,) * 5)
    window = WindowShape(
        views,
        rows,
        columns,
        settings.vae.channels,
        settings.data.substeps * len(JOINTS),
        settings.model.history,
        settings.model.horizon,
    )
    unrecorded: dict[str, Any] = {"versions": {}, "inputs": "", "trained": (), "held_out": (), "left_out": ()}
    config = asdict(trunk) if trunk else None
    record = CameraRecord(
        settings=settings, robot=robot, trunk=config, features=depth, window=window, **unrecorded
    )
    run = CameraModel(folder, record, settings)
    write_record(folder, record)
    builders: dict[str, Any] = {
        "vae": partial(Vae, record.feature_shape, settings.vae, jnp.float32),
        "detector": run.build_detector,
        POSE_MODEL: run.build_pose_model,
    } | ({"trunk": partial(Dinov2, trunk, jnp.float32)} if trunk else {})
    for part, build in builders.items():
        tensors = tensors_of(initialised(build, 0))
        write_tensors(run.tensor_file(part), {name: _stirred(each, random) for name, each in tensors.items()})
    store_held_out(run, [random_trajectory(window, held_out_ticks, random)])
    recorded = [random_trajectory(window, demonstration_ticks, random) for _ in range(3)]
    fit_channels(run, Demonstrations(recorded, [[] for _ in recorded], robot))
    return run


def _stirred(tensor: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """As after training, none stays at zero or one: zeros draw less power, and hide mistakes from tests."""
    if tensor.min() < tensor.max():
        return tensor
    noise = random.standard_normal(tensor.shape, np.float32)
    if tensor.any():
        return tensor * (1 + np.float32(0.1) * noise)
    return noise * np.float32(0.5 / len(tensor) ** 0.5 if tensor.ndim == 2 else 0.05)
