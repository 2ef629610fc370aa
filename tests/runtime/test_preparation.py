import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fdjax.runtime.score.actions import frames_at_rate, resample_commands
from fdjax.runtime.score.images import prepare_image

RATES = st.sampled_from([10, 15, 20, 25, 29.97, 30, 50, 60])


@given(RATES, st.integers(1, 400))
def test_each_tick_gets_the_nearest_frame(fps, length):
    frames = frames_at_rate(length, fps, 10)
    assert np.abs(frames / fps - np.arange(len(frames)) / 10).max() <= 0.5 / fps + 1e-6
    assert length - frames[-1] <= fps / 10 + 1


@pytest.mark.parametrize("fps", [10, 15, 20, 30])
def test_one_motion_gives_the_same_commands_at_any_source_rate(fps):
    edges = np.arange(3 * fps + 1) / fps
    targets, velocities = np.sin(edges[1:]), np.diff(np.sin(edges)) * fps
    ticks = np.arange(1, 25) / 10
    commands = resample_commands(
        np.stack([targets, velocities], axis=1), edges, ticks, 3, np.array([True, False])
    )
    ends = ticks[:-1, None] + np.arange(1, 4) / 30
    np.testing.assert_allclose(commands[..., 0], np.sin(ends), atol=2e-3)
    np.testing.assert_allclose(commands[..., 1], np.cos(ends - 1 / 60), atol=0.04)


@given(RATES, st.integers(0, 100))
def test_averaged_velocities_cover_the_same_distance(fps, seed):
    velocities = np.random.default_rng(seed).normal(size=(90, 1))
    frames, edges = frames_at_rate(90, fps, 10), np.arange(91.0)
    commands = resample_commands(velocities, edges, edges[frames], 3, np.array([False]))
    travelled = (commands.mean(axis=(1, 2)) * np.diff(frames)).sum()
    assert travelled == pytest.approx(velocities[: frames[-1]].sum(), abs=1e-4)


def test_shrinking_averages_areas():
    image = np.random.default_rng(0).integers(0, 256, (56, 84, 3), np.uint8)
    assert np.abs(prepare_image(image, 28) - image.reshape(28, 2, 28, 3, 3).mean(axis=(1, 3))).max() <= 0.501


@given(st.integers(1, 200), st.integers(1, 200), st.integers(0, 255))
def test_a_flat_image_of_any_size_stays_flat(height, width, level):
    prepared = prepare_image(np.full((height, width, 3), level, np.uint8), 28)
    assert prepared.shape == (28, 28, 3)
    assert (prepared == level).all()
