"""The twin follows every setting. An export is itself the comparison: it fails unless the two agree."""

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import fdjax
from fdjax.bench.made_up import JOINTS
from fdjax.bench.untrained import untrained_run
from fdjax.config.loading import load_settings
from fdjax.encoders.dinov2 import TrunkShape
from fdjax.flow.ode import to_noise
from fdjax.runtime import Monitor
from fdjax.runtime.torch_models.ode import integrate

NARROW = {
    "vae.width": 8,
    "vae.depth": 2,
    "vae.kernel": 3,
    "model.width": 12,
    "model.heads": 2,
    "model.mlp": 16,
    "model.depth": 2,
    "compute.precision": "float32",
    "compute.batch": 4,
}
TRUNK = TrunkShape(
    width=8, heads=2, mlp=16, registers=4, epsilon=1e-6, image_size=42, blocks=(1, 2), final_norm=True
)
CASES = {
    "base": {"data.cameras": "wrist,top", "vae.kernel": 4, "score.solver": "heun", "score.steps": 2},
    "paper": {"data.cameras": "wrist"},
    "small": {
        "data.features": "tokens",
        "model.cross_attention": False,
        "model.modulation": False,
        "model.flow_depth": 2,
        "model.history": 2,
        "model.horizon": 3,
        "model.next_frame_weight": 0.5,
        "score.readout": "forward",
        "score.solver": "halfway",
    },
}


@pytest.mark.parametrize("preset", CASES)
def test_a_narrow_copy_of_each_preset_exports_and_watches(tmp_path, preset):
    settings = load_settings(preset, NARROW | CASES[preset], preset)
    trunk, features = (None, (2, 3, 10)) if settings.data.features else (TRUNK, (1, 1, 1))
    run = untrained_run(tmp_path / "run", settings, trunk, features).folder
    result = fdjax.export_bundle(run, tmp_path / "bundle")
    assert result.parity < 2e-4
    for stored, shipped in (("vae", "vae"), ("detector", "world_model")):
        left = load_file(run / f"{stored}.safetensors").keys() - load_file(
            result.folder / f"{shipped}.safetensors"
        )
        assert all("decoder." in name or "next_head." in name for name in left)

    monitor, random = Monitor.load(result.folder, log_only=True, check_views=False), np.random.default_rng(0)
    monitor.reset()
    for tick in range(settings.model.history + settings.model.horizon):
        assert (monitor.verdict.score is None) == (tick < 2 or not monitor.manifest.pooled)
        frame = (
            torch.ones(1, 6, 10, dtype=torch.bfloat16)
            if trunk is None
            else np.full((30, 50, 3), tick, np.uint8)
        )
        state = 1 + 0.1 * random.standard_normal(len(JOINTS))
        verdict = monitor.observe(dict.fromkeys(monitor.manifest.cameras, frame), state, time=tick / 10)
        monitor.act(state)
    assert np.isfinite(verdict.score) and not verdict.fault


@pytest.mark.parametrize("solver", ["euler", "midpoint", "heun", "kutta38"])
def test_each_solver_takes_diffraxs_steps(solver):
    def field(point, time):
        return (point * point - 1) * (1 + time * time)

    expected = to_noise(field, jnp.array([0.3, -0.5]), solver, 3)
    assert np.allclose(integrate(field, torch.tensor([0.3, -0.5]), 1.0, 0.0, solver, 3), expected, atol=1e-6)
