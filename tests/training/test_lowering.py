"""The programs lower for CUDA and TPU, with neither at hand. That they compile and run there is not shown."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.cudnn import fused_attention_stablehlo

from fdjax.bench.measure import bench_settings
from fdjax.bench.untrained import offline_trunk
from fdjax.cluster.devices import AXIS, local_mesh
from fdjax.detectors.choice import build_detector
from fdjax.detectors.protocol import Example, WindowShape, batch_evidence, batch_loss
from fdjax.detectors.world_model.pose_model import PoseExample, PoseModel, batch_pose_loss, out_of_fold
from fdjax.encoders.dinov2 import Dinov2
from fdjax.encoders.vae import Vae
from fdjax.nn import attention
from fdjax.nn.weights import initialised
from fdjax.runtime.score.windows import Window
from fdjax.training.inference import Inference
from fdjax.training.kernels import Kernels

SHALLOW = {"model.depth": 1, "model.action_depth": 0, "vae.depth": 1, "trunk.blocks": 1}
FORWARD, BACKWARD = "__cudnn$fmhaSoftmax(", "__cudnn$fmhaSoftmaxBackward"


@pytest.fixture(params=["cuda", "tpu"])
def platform(request, monkeypatch):
    monkeypatch.setattr(attention, "has_cudnn_attention", lambda: request.param == "cuda")
    monkeypatch.setattr(fused_attention_stablehlo, "check_cudnn_version", lambda: 91000)
    return request.param


def settings_of(preset, **more):
    return bench_settings(preset, SHALLOW | {"compute.precision": "bfloat16"} | more)


def lowered(platform, function, *arguments):
    return function.trace(*arguments).lower(lowering_platforms=(platform,))


def inference(platform, module, apply, batch):
    kernel = Inference(module, apply, 2)
    return lowered(platform, kernel.compiled, kernel.weights, batch, ())


def training(platform, module, loss, settings, batch):
    kernels = Kernels(module, loss, settings.train, settings.cluster, 0, local_mesh())
    stack = jax.tree.map(lambda part: np.stack([part] * 8), batch)
    return lowered(platform, kernels.steps, kernels.start, stack, np.int32(8), (None, None))


def test_the_trunk(platform):
    trunk = initialised(partial(Dinov2, offline_trunk(settings_of("base").trunk), jnp.bfloat16), 0)
    text = inference(platform, trunk, Dinov2.__call__, np.zeros((2, 224, 224, 3), np.float32)).as_text()
    assert (FORWARD in text) == (platform == "cuda")


@pytest.mark.slow
def test_the_vae_and_its_train_step(platform):
    settings, features = settings_of("base"), np.zeros((2, 16, 16, 32), np.float16)
    vae = initialised(partial(Vae, features.shape[1:], settings.vae, jnp.bfloat16), 0)
    assert "stablehlo.convolution" in inference(platform, vae, Vae.__call__, features).as_text()
    step = training(platform, vae, partial(Vae.loss, axis=AXIS), settings, features)
    assert "stablehlo.convolution" in step.as_text()


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "rematerialise"), [("base", True), ("paper", False)])
def test_the_scorer_and_the_train_step(platform, preset, rematerialise):
    settings, shape = (
        settings_of(preset, **{"cluster.rematerialise": rematerialise}),
        WindowShape(1, 16, 16, 8, 6, 4, 4),
    )
    detector = initialised(partial(build_detector, shape, settings), 0)
    frame = np.zeros((2, 1, 16, 16, 8), np.float32)
    windows = Window(np.stack([frame] * 4, axis=2), np.zeros((2, 4, 6), np.float32), frame, frame)
    scorer = inference(
        platform, detector, partial(batch_evidence, settings=settings.score), windows
    ).as_text()
    step = training(platform, detector, batch_loss, settings, Example(windows, windows.actions)).as_text()
    # cuDNN's attention cannot drop weights, as the paper's does in training.
    assert (FORWARD in scorer, BACKWARD in step) == (
        platform == "cuda",
        platform == "cuda" and preset == "base",
    )


@pytest.mark.slow
def test_the_pose_model_and_its_train_step(platform):
    settings, shape = settings_of("base"), WindowShape(1, 16, 16, 8, 6, 4, 4)
    model = initialised(partial(PoseModel, shape, 30, settings.pose), 0)
    examples = PoseExample(
        np.zeros((2, 1, 16, 16, 8), np.float16), np.zeros((2, 32), np.float32), np.arange(2)
    )
    assert "stablehlo.dot_general" in inference(platform, model, out_of_fold, examples).as_text()
    assert "stablehlo.dot_general" in training(platform, model, batch_pose_loss, settings, examples).as_text()
