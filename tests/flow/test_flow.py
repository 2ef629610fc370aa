import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fdjax.config.loading import load_settings
from fdjax.errors import UserError
from fdjax.flow.matching import flow_matching_loss
from fdjax.flow.ode import to_data, to_noise

MEAN, DEVIATION = 1.5, 0.6


def gaussian_velocity(point, time):
    """The exact field from N(0, 1) to N(MEAN, DEVIATION**2) along straight paths."""
    variance = (1 - time) ** 2 + (time * DEVIATION) ** 2
    return MEAN + (time * DEVIATION**2 - (1 - time)) / variance * (point - time * MEAN)


def test_inverse_transport_standardises_a_gaussian():
    data = jnp.linspace(-1.0, 4.0, 11)
    noise = to_noise(gaussian_velocity, data, "kutta38", 16)
    np.testing.assert_allclose(noise, (data - MEAN) / DEVIATION, atol=1e-4)
    np.testing.assert_allclose(to_data(gaussian_velocity, noise, "kutta38", 16), data, atol=1e-4)


@pytest.mark.parametrize(("solver", "order"), [("euler", 1), ("midpoint", 2), ("heun", 2), ("kutta38", 4)])
def test_convergence_order(solver, order):
    start = jnp.array([1.0])
    exact = np.exp(-4.5)  # dx/dt = (3 + 3t) x, from t = 1 back to 0.

    def error(steps):
        end = to_noise(lambda point, time: (3 + 3 * time) * point, start, solver, steps)
        return abs(float(end[0]) - exact)

    assert np.log2(error(24) / error(48)) == pytest.approx(order, abs=0.3)


def test_one_step_is_kuttas_three_eighths_rule():
    x, v, h = jnp.array([0.3, 2.0]), gaussian_velocity, -1.0
    k1 = v(x, 1.0)
    k2 = v(x + h * k1 / 3, 2 / 3)
    k3 = v(x + h * (k2 - k1 / 3), 1 / 3)
    k4 = v(x + h * (k1 - k2 + k3), 0.0)
    np.testing.assert_allclose(
        to_noise(v, x, "kutta38", 1), x + h * (k1 + 3 * k2 + 3 * k3 + k4) / 8, rtol=1e-5
    )


def test_the_exact_field_has_the_lowest_loss():
    data = MEAN + DEVIATION * np.random.default_rng(0).standard_normal((4000, 4), np.float32)
    keys = jax.random.split(jax.random.key(0), len(data))

    @jax.jit
    def loss(gain, shift):
        def velocity(point, time):
            return gain * gaussian_velocity(point, time) + shift

        return jax.vmap(lambda example, key: flow_matching_loss(velocity, example, key))(data, keys).mean()

    assert loss(1.0, 0.0) < min(loss(0.8, 0.3), loss(1.2, -0.3), loss(1.0, 0.1), loss(1.0, -0.1))


def test_the_halfway_solver_is_exact_for_a_shift_and_takes_one_step():
    def shift(point, time):
        return jnp.full_like(point, 2.0)

    np.testing.assert_allclose(to_noise(shift, jnp.array([3.0]), "halfway", 1), [1.0])
    np.testing.assert_allclose(to_data(shift, jnp.array([1.0]), "halfway", 1), [3.0])
    np.testing.assert_allclose(
        to_noise(lambda point, time: point * time, jnp.array([4.0]), "halfway", 1), [3.0]
    )
    with pytest.raises(UserError, match="one step"):
        load_settings("small", {"score.solver": "halfway", "score.steps": 2})
