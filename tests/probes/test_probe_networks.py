from functools import partial

import hidden
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fdjax.nn.weights import initialised, restored, tensors_of
from fdjax.probes.networks import LstmProbe, MlpProbe, ProbeExample, probe_loss, tick_weights
from fdjax.runtime.score.members import Ticks
from fdjax.runtime.score.probe import Probe
from fdjax.runtime.verdict import Fault

KINDS = {"mlp": MlpProbe, "lstm": LstmProbe}
VECTORS = hidden.states(0, 12, failed=True)


def pair(kind, hold=20):
    """The network that learns and the one that scores, with the same random weights."""
    build, random = partial(KINDS[kind], hidden.WIDTH, 4), np.random.default_rng(0)
    shapes = tensors_of(initialised(build, 0))
    tensors = {name: random.standard_normal(value.shape, np.float32) for name, value in shapes.items()}
    moments = {"mean": np.zeros(hidden.WIDTH, np.float32), "deviation": np.ones(hidden.WIDTH, np.float32)}
    about = {"network": kind, "features": "h", "limits": {"size": 99, "hold": hold, "zeros": False}}
    return restored(build, tensors), Probe(about, tensors | moments)


def in_pieces(probe, vectors, cuts):
    watch, pieces = probe.watch(""), np.split(vectors, sorted(cuts))
    return np.concatenate([watch(Ticks((), piece[:, :0], {"h": piece})).values for piece in pieces])


@pytest.mark.parametrize("kind", KINDS)
def test_the_runtime_scores_what_was_trained(kind):
    network, probe = pair(kind)
    outputs = jax.jit(lambda inputs: jax.nn.sigmoid(network(inputs)))(VECTORS[None])[0]
    np.testing.assert_allclose(
        probe.curve(VECTORS), np.cumsum(outputs) if kind == "mlp" else outputs, rtol=1e-4
    )


@given(st.sampled_from(list(KINDS)), st.sets(st.integers(1, 11)))
def test_scores_do_not_depend_on_how_the_ticks_are_split(kind, cuts):
    probe = pair(kind)[1]
    np.testing.assert_allclose(in_pieces(probe, VECTORS, cuts), probe.curve(VECTORS), rtol=1e-4)


@given(st.integers(1, 6), st.sets(st.integers(1, 11)))
def test_a_vector_may_stand_for_just_as_long_as_the_limit(ticks, cuts):
    probe, vectors = pair("mlp", hold=3)[1], VECTORS.copy()
    vectors[4 : 4 + ticks] = vectors[4]
    if ticks <= 3:
        assert len(in_pieces(probe, vectors, cuts)) == len(vectors)
    else:
        with pytest.raises(Fault, match="has not changed"):
            in_pieces(probe, vectors, cuts)


def test_the_mlps_loss_is_the_mean_running_sum_with_the_sign_of_the_outcome():
    network, probe = pair("mlp")
    weights, loss = network.shares(12)[None], jax.jit(lambda batch: probe_loss(network, batch, None))
    success, failure = (
        float(loss(ProbeExample(VECTORS[None], weights, np.array([bad]), np.zeros(1))))
        for bad in (False, True)
    )
    assert success == pytest.approx(probe.curve(VECTORS).mean(), rel=1e-4)
    assert failure - weights.sum() == pytest.approx(-success, rel=1e-4)


@given(st.sampled_from(list(KINDS.values())), st.lists(st.integers(1, 50), min_size=3, max_size=9))
def test_the_classes_weigh_alike_however_long_and_many_they_are(network, lengths):
    totals = [
        weights.sum() for weights in tick_weights(network, lengths, [True] + [False] * (len(lengths) - 1))
    ]
    assert totals[0] == pytest.approx(sum(totals[1:]), rel=1e-5) == len(lengths) / 2
