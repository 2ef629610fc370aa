"""The windows that the devices cut are those that the host would."""

from functools import partial

import jax
import numpy as np
import pytest
from counting import ROBOT, counting_trajectory
from hypothesis import given
from hypothesis import strategies as st

from fdjax.cluster.devices import local_mesh
from fdjax.config.settings import ModelSettings
from fdjax.data.windows.augment import retimed
from fdjax.data.windows.pools import Pools, Share
from fdjax.data.windows.trajectories import Windowing
from fdjax.nn.layers import quick_normal
from fdjax.stages.window_feed import examples
from fdjax.training.feed import Pooled, loads

WINDOWING, BATCH = Windowing(ModelSettings(), ROBOT), 12
LENGTHS = [30, 8, 55, 9, 21, 40]
CUT = jax.jit(partial(examples, WINDOWING, 0))


def trajectory_of(episode, lengths=LENGTHS):
    trajectory = counting_trajectory(lengths[episode], 100 * episode)
    trajectory.commands[:] += np.random.default_rng(episode).normal(size=trajectory.commands.shape)
    return trajectory


def pools_of(room, share=0.5, lengths=LENGTHS):
    return Pools(lengths, partial(trajectory_of, lengths=lengths), 7, room, BATCH, 1000, share, 0)


def batch_on(devices, pools, step):
    parts = []
    for device in range(devices):
        places = range(BATCH * device // devices, BATCH * (device + 1) // devices)
        pool = pools.load(range(device, device + 1), devices, step // pools.span)
        parts.append(CUT(pool, pools.draws(places, step), jax.random.split(jax.random.key(0), len(places))))
    return jax.tree.map(lambda *each: np.concatenate(each), *parts)


@pytest.mark.parametrize("room", [1000, 100])
def test_each_window_is_its_episodes_retimed_and_cut_on_any_number_of_devices(room):
    pools, paces = pools_of(room), set()
    for step in range(0, 400, 23):
        batch, draws = batch_on(1, pools, step), pools.draws(range(BATCH), step)
        jax.tree.map(np.testing.assert_array_equal, batch, batch_on(4, pools, step))
        patterns = pools.load(range(1), 1, 0)[1].patterns[draws.pattern[:, 0]]
        for place, steps in enumerate(patterns):
            episode, first = divmod(int(batch.window.history[place, 0, 0].item()), 100)
            ticks = np.minimum(first + steps, LENGTHS[episode] - 1)
            expected = WINDOWING.cut(retimed(trajectory_of(episode), ticks, ROBOT), np.asarray(0))
            for part, wanted in zip(batch.window[:4], expected[:4], strict=True):
                np.testing.assert_allclose(part[place], wanted, atol=1e-4)
            paces.add(int(steps[-1]))
        assert (batch.decoy != batch.window.actions).any(axis=(1, 2)).mean() > 0.7
    assert min(paces) < 7 < max(paces)


@given(
    st.lists(st.integers(8, 60), min_size=1, max_size=6),
    st.sampled_from([1000, 150]),
    st.sampled_from([1, 3, 12]),
)
def test_every_window_is_drawn_and_each_device_holds_its_own(lengths, room, devices):
    pools, drawn = pools_of(room, 0, lengths), set()
    for number in range(12 if pools.span < 1000 else 1):
        (latents, offsets), _ = pools.load(range(devices), devices, number)
        owners = np.arange(BATCH) * devices // BATCH
        for step in range(number * pools.span, number * pools.span + min(pools.span, 80)):
            at = pools.draws(range(BATCH), step).start[:, 0] - offsets[owners]
            starts, targets = (latents[owners, at + lead].ravel() for lead in (0, 7))
            assert (targets - starts == 7).all()
            drawn |= set(starts.tolist())
    assert drawn == {
        100 * episode + tick for episode, length in enumerate(lengths) for tick in range(length - 7)
    }


def test_a_pool_that_takes_turns_is_a_quarter_of_the_room_and_each_device_holds_a_share():
    pools = pools_of(4000, lengths=[100] * 200)
    assert 1000 <= pools.load(range(1), 1, 3)[0].latents.shape[1] < 1100
    assert pools.load(range(2, 4), 4, 3)[0].latents.shape[:2] == (2, 299)


def test_no_dispatch_spans_two_pools_wherever_it_resumes():
    def load(number):
        return Share(
            np.zeros((local_mesh().size, 1, 1, 1, 1, 1)), np.zeros(local_mesh().size, int)
        ), np.int32(number)

    feed = Pooled(
        lambda start, stop: (np.full(local_mesh().size, step) for step in range(start, stop)), load, 10
    )
    for first in (0, 13):
        seen = [
            (int(step[0]), int(each.arguments[2][1]))
            for each in loads(feed, first, 35, 4, 15, local_mesh())
            for step in np.asarray(each.arguments[0])[: each.steps]
        ]
        assert seen == [(step, step // 10) for step in range(first, 35)]


def test_the_noise_is_standard_and_independent():
    first, second = (np.asarray(quick_normal(jax.random.key(seed), (256, 256))) for seed in (0, 1))
    assert (first.mean(), first.std()) == pytest.approx((0, 1), abs=0.02)
    for other in (second, np.roll(first, 1, axis=0), np.roll(first, 1, axis=1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.015
