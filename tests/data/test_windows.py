from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fdjax.config.settings import ModelSettings
from fdjax.data.windows.augment import excerpt, relit, retimed, uneven_ticks, windows_of
from fdjax.data.windows.batches import Batches, EpisodeSource
from fdjax.data.windows.trajectories import Windowing
from fdjax.runtime.score.robot import RobotSpec
from fdjax.runtime.score.trajectory import Motion, Trajectory
from fdjax.storage.cache import ArrayCache

# A target, a velocity and a switch, on an arm whose one joint advances by 1 a tick.
ROBOT = RobotSpec(
    (), (), (0, None, None), (False, False, True), (1.0,) * 3, (0.0,), (1.0,), (1.0,) * 3, (1.0,)
)


def counting_trajectory(length, first=0):
    ticks = first + np.arange(length, dtype=np.float32)
    targets = ticks[:-1, None] + np.arange(1, 4, dtype=np.float32) / 3
    commands = np.stack([targets, np.ones_like(targets), np.ones_like(targets)], axis=-1)
    return Trajectory(
        (ticks.reshape(-1, 1, 1, 1),), *Motion(commands, ROBOT.origins(ticks[:, None]), ticks[:, None])
    )


def test_a_window_holds_the_history_the_actions_after_it_and_their_result():
    window = Windowing(ModelSettings(), ROBOT).cut(counting_trajectory(12), np.asarray(2))
    assert window.history.ravel().tolist() == [2, 3, 4, 5]
    assert (window.following.item(), window.target.item()) == (6, 9)
    np.testing.assert_allclose(np.sinh(window.actions.reshape(12, 3)[:, 0]), np.arange(1, 13) / 3, rtol=1e-5)


@given(st.lists(st.integers(8, 20), min_size=1, max_size=5), st.integers(1, 4), st.integers(1, 4))
def test_an_epoch_has_every_window_once_and_none_crosses_an_episodes_end(lengths, history, horizon):
    windowing = Windowing(ModelSettings(history=history, horizon=horizon), ROBOT)
    trajectories = [counting_trajectory(length, 100 * index) for index, length in enumerate(lengths)]
    source = EpisodeSource(
        [windowing.count(trajectory) for trajectory in trajectories], trajectories.__getitem__
    )
    batches = Batches(
        source, lambda trajectory, start, _: windowing.cut(trajectory, np.asarray(start)), len(source), 0
    )
    windows = next(batches(0, 1))
    expected = [
        100 * index + tick for index, length in enumerate(lengths) for tick in range(windowing.lead, length)
    ]
    assert sorted(windows.target.ravel()) == expected
    assert (windows.target.ravel() - windows.history[:, 0, 0].ravel() == windowing.lead).all()


def augmented(seed, places=None):
    windowing, trajectories = (
        Windowing(ModelSettings(), ROBOT),
        [counting_trajectory(30), counting_trajectory(9, 100)],
    )
    source = EpisodeSource(
        [windowing.count(trajectory) for trajectory in trajectories], trajectories.__getitem__
    )
    return Batches(source, partial(excerpt, 7, 0.5), 8, seed, places, partial(windows_of, windowing))


def test_a_batch_depends_on_the_seed_and_its_number_alone():
    def actions(seed, start, places=None):
        return np.stack([batch.actions for batch in augmented(seed, places)(start, 9)])

    whole = actions(0, 0)
    np.testing.assert_array_equal(whole[5:], actions(0, 5))
    np.testing.assert_array_equal(whole[5:, 4:], actions(0, 5, range(4, 8)))
    np.testing.assert_array_equal(whole[5:, [7, 0, 1]], actions(0, 5, range(-1, 2)))
    assert (whole != actions(1, 0)).any(axis=(1, 2, 3)).all()


@given(st.integers(0, 1000), st.sampled_from([0, 1]))
def test_a_batch_of_excerpts_equals_its_windows_retimed_one_by_one(seed, share):
    random, windowing = np.random.default_rng(seed), Windowing(ModelSettings(), ROBOT)
    trajectory = counting_trajectory(int(random.integers(8, 30)))
    trajectory.commands[:] = random.normal(size=trajectory.commands.shape)
    starts = random.integers(windowing.count(trajectory), size=6)
    excerpts = [excerpt(7, share, trajectory, start, random) for start in starts]
    batch = windows_of(windowing, excerpts)
    for index, (start, item) in enumerate(zip(starts, excerpts, strict=True)):
        ticks = item.latents[0].ravel().astype(int)
        source, first = (retimed(trajectory, ticks, ROBOT), 0) if share else (trajectory, start)
        for part, expected in zip(batch[:4], windowing.cut(source, np.asarray(first))[:4], strict=True):
            np.testing.assert_allclose(part[index], expected, atol=1e-6)


@given(st.integers(0, 1000))
def test_retimed_commands_still_explain_the_motion(seed):
    ticks = 1 + uneven_ticks(10, np.random.default_rng(seed))
    commands, _, states = retimed(counting_trajectory(30), ticks, ROBOT).motion
    np.testing.assert_allclose(commands[:, -1, 0], states[1:, 0], rtol=1e-6)
    np.testing.assert_allclose(commands[..., 1].mean(axis=1), np.diff(ticks))
    assert (commands[..., 2] == 1).all()


def test_relighting_can_resume_midway():
    images = np.random.default_rng(0).integers(0, 256, (6, 28, 28, 3), np.uint8)
    whole = np.stack(list(relit(images, 3)))
    np.testing.assert_array_equal(whole[4:], np.stack(list(relit(images[4:], 3, 4))))
    assert (whole != images).mean() > 0.5


def test_the_cache_holds_whole_entries_only(tmp_path):
    cache = ArrayCache(tmp_path)

    def interrupted():
        yield np.ones((2, 3), np.float32)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.write("abc", interrupted(), 4)
    assert not any(tmp_path.glob("*/*"))
    cache.write("abc", [np.ones((2, 3), np.float32), np.zeros((2, 3), np.float32)], 4)
    assert cache.read("abc").sum(axis=1).tolist() == [3, 3, 0, 0]
    path = next(tmp_path.rglob("*.npy"))
    path.write_bytes(path.read_bytes()[:-4])
    assert "abc" not in cache
