import numpy as np
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st

from fdjax.config.data import DataSettings
from fdjax.data.dataset import Dataset
from fdjax.data.formats.video import VideoSpan
from fdjax.data.formats.video_index import Stretch
from fdjax.data.robot import describe_robot
from fdjax.data.selection import default_camera, select_episodes
from fdjax.errors import EpisodeError, UserError

RAMP = np.arange(20, 220, 4, dtype=np.uint8)[:, None, None, None] * np.ones((1, 32, 32, 3), np.uint8)


@pytest.mark.parametrize(
    ("codec", "options"), [("libx264", {"bf": "3", "g": "12"}), ("mpeg4", {"g": "7", "b": "2M"})]
)
def test_a_span_starts_at_its_frame_between_keyframes(tmp_path, codec, options):
    toy.write_video(tmp_path / "ramp.mp4", RAMP, 30, codec, options)
    for first in (0, 5, 12, 17, 31):
        span = VideoSpan(
            Stretch(tmp_path / "ramp.mp4", float(np.float32(first / 30)), (first + 15) / 30, 15, 30)
        )
        levels = [image.mean() for image in span.read([0, 3, 14])]
        np.testing.assert_allclose(levels, RAMP[first + np.array([0, 3, 14]), 0, 0, 0], atol=1.9)


def test_a_short_video_is_never_read_into_the_next_episode(tmp_path):
    toy.write_video(tmp_path / "ramp.mp4", RAMP, 10)
    with pytest.raises(EpisodeError, match="20 frames for the episode's 22 rows"):
        VideoSpan(Stretch(tmp_path / "ramp.mp4", 0, 2.0, 22, 10)).content()
    with pytest.raises(EpisodeError, match="no frame at 9"):
        VideoSpan(Stretch(tmp_path / "ramp.mp4", 9.0, 11.0, 20, 10)).content()


def test_content_follows_the_frames_and_not_the_episodes_number(tmp_path):
    first, other = toy.episode(0), toy.episode(0, knocked=30)
    root = toy.write(tmp_path / "data", [first, first, other, toy.episode(1)], ids=[2, 5, 6, 9])
    episodes = Dataset(root, DataSettings()).episodes()
    contents = [episode.content("wrist") for episode in episodes]
    fingerprints = [episode.fingerprint(["wrist"]) for episode in episodes]
    assert contents[0] == contents[1] != contents[2]
    assert fingerprints[0] == fingerprints[1] == fingerprints[2] != fingerprints[3]


def test_velocities_are_told_from_targets_and_the_choice_can_be_overridden(tmp_path):
    targets = [toy.episode(seed) for seed in range(3)]
    velocities = [toy.Toy(item.states, 10 * (item.actions - item.states), item.frames) for item in targets]
    for name, items, absolute in (("targets", targets, True), ("velocities", velocities, False)):
        episodes = Dataset(toy.write(tmp_path / name, items), DataSettings()).episodes()
        assert describe_robot(episodes, DataSettings(), 4).absolute.tolist() == [absolute] * 2
        forced = DataSettings(action_kind="velocity" if absolute else "absolute")
        assert describe_robot(episodes, forced, 4).absolute.tolist() == [not absolute] * 2


def test_the_default_camera():
    assert default_camera(["observation.images.top", toy.WRIST, f"{toy.WRIST}_depth"]) == toy.WRIST
    assert default_camera(["observation.images.top"]) == "observation.images.top"
    with pytest.raises(UserError, match="left_wrist, right_wrist"):
        default_camera(["observation.images.left_wrist", "observation.images.right_wrist"])


@given(st.sets(st.integers(0, 60), min_size=1), st.integers(0, 60), st.integers(1, 30))
def test_episode_ids_are_keys_and_ranges_exclude_their_end(present, start, span):
    expected = sorted(present & set(range(start, start + span)))
    if expected:
        assert select_episodes(f"{start}:{start + span}", present) == expected
        assert select_episodes(" , ".join(map(str, expected)), present) == expected
    else:
        with pytest.raises(UserError, match="matches no episode"):
            select_episodes(f"{start}:{start + span}", present)
