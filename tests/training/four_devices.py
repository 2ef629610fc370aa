"""Run by test_kernels.py. Prints the name of each kernel that passes."""

from functools import partial

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh

from fdjax.cluster.devices import AXIS, SPLIT, WHOLE, over_devices, place
from fdjax.config.loading import load_settings
from fdjax.config.settings import VaeSettings
from fdjax.config.training import TrainSettings
from fdjax.detectors.choice import build_detector
from fdjax.detectors.protocol import Example, WindowShape, batch_evidence, batch_loss
from fdjax.encoders.vae import Vae
from fdjax.nn.weights import initialised
from fdjax.runtime.score.windows import Window
from fdjax.training.inference import Inference
from fdjax.training.step import Trainer

ONE, FOUR = (Mesh(jax.devices()[:count], (AXIS,)) for count in (1, 4))
RANDOM = np.random.default_rng(0)


def under_pmap(kernel, state, batch):
    shares = jax.tree.map(lambda array: array.reshape(4, -1, *array.shape[1:]), batch)
    return jax.pmap(kernel, AXIS, in_axes=(None, 0))(state, shares)


def check_step(module, loss, batch, accumulate):
    graph, parameters, fixed = nnx.split(module, nnx.Param, ...)
    weights, tree = jax.tree.flatten(parameters)
    weights = [value + 0.1 * RANDOM.standard_normal(value.shape, np.float32) for value in weights]
    nnx.update(module, jax.tree.unflatten(tree, weights))

    def trainer(pieces):
        def objective(weights, batch, keys):
            return loss(nnx.merge(graph, jax.tree.unflatten(tree, weights), fixed), batch, keys)

        return Trainer(objective, TrainSettings(accumulate=pieces), 0)

    def stepped(mesh, pieces):
        start = place(trainer(pieces).start(weights), WHOLE, mesh)
        result = over_devices(trainer(pieces).step, mesh, WHOLE, training=True, donate=True)(
            start, place(batch, SPLIT, mesh)
        )
        assert start.weights[0].is_deleted()
        return result

    mapped = jax.tree.map(
        lambda array: array[0], under_pmap(trainer(1).step, trainer(1).start(weights), batch)
    )
    expected = stepped(ONE, 1)
    for state in (stepped(FOUR, accumulate), mapped):
        # AdamW's moments hold the gradient; its first update of the weights holds only the sign.
        for ours, theirs in zip(
            *(jax.tree.leaves((s.optimiser, s.loss)) for s in (state, expected)), strict=True
        ):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-7)


small = {"model.width": 8, "model.depth": 1, "model.heads": 1, "model.mlp": 8, "model.action_depth": 0}
settings = load_settings("small", small | {"model.dropout": 0.1, "compute.precision": "float32"})
detector = initialised(partial(build_detector, WindowShape(1, 2, 2, 2, 3, 4, 4), settings), 0)
shapes = [(1, 4, 2, 2, 2), (4, 3), (1, 2, 2, 2), (1, 2, 2, 2)]
windows = Window(*(RANDOM.standard_normal((8, *shape), np.float32) for shape in shapes))
check_step(detector, batch_loss, Example(windows, np.roll(windows.actions, 1, axis=0)), accumulate=2)
print("detector")

vae = initialised(partial(Vae, (2, 2, 6), VaeSettings(channels=2, width=4, depth=0), np.float32), 0)
features = RANDOM.standard_normal((8, 2, 2, 6)).astype(np.float16)
check_step(vae, lambda vae, batch, keys: vae.loss(batch, keys, AXIS), features, accumulate=1)
print("vae")

one, four = (
    Inference(detector, lambda *both: batch_evidence(*both, settings.score)[0], 8 // mesh.size, mesh)
    for mesh in (ONE, FOUR)
)
expected = next(one([windows]))
np.testing.assert_allclose(next(four([windows])), expected, rtol=1e-4)
np.testing.assert_allclose(
    under_pmap(four.kernel, jax.device_get(four.weights), windows).reshape(expected.shape),
    expected,
    rtol=1e-4,
)
np.testing.assert_allclose(
    next(four([jax.tree.map(lambda array: array[5:], windows)])), expected[5:], rtol=1e-4
)
assert four.compiled._cache_size() == 1
program = four.compiled.lower(four.weights, place(windows, SPLIT, FOUR), ()).compile().as_text()
assert not any(word in program for word in ("all-reduce", "all-gather", "collective-permute", "callback"))
print("scorer")
