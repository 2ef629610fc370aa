import numpy as np
import pytest
from counting import ROBOT, counting_trajectory
from hypothesis import given
from hypothesis import strategies as st

from fdjax.config.settings import ModelSettings
from fdjax.data.windows.augment import relit, retimed, uneven_ticks
from fdjax.data.windows.batches import Batches, EpisodeSource
from fdjax.data.windows.trajectories import Windowing
from fdjax.storage.cache import ArrayCache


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


def test_a_batch_depends_on_the_seed_and_its_number_alone():
    def batches(seed, start, places=None):
        source = EpisodeSource([30, 9], lambda episode: 100 * episode)
        return np.stack(
            list(Batches(source, lambda *at: at[0] + at[1] + at[2].random(), 8, seed, places)(start, 9))
        )

    whole = batches(0, 0)
    np.testing.assert_array_equal(whole[5:], batches(0, 5))
    np.testing.assert_array_equal(whole[5:, 4:], batches(0, 5, range(4, 8)))
    assert (whole != batches(1, 0)).all()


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
