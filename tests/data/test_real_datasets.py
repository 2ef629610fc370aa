import numpy as np
import pytest

from fdjax.config.data import DataSettings
from fdjax.config.settings import ModelSettings
from fdjax.data.dataset import Dataset
from fdjax.data.robot import check_robot, describe_robot
from fdjax.data.windows.trajectories import read_motion, tick_rows
from fdjax.errors import EpisodeError, UserError
from fdjax.runtime.score.joint_map import JointMap


def number_in(image):
    """numbered-v30 draws each frame's global index, and whether it is the wrist's, as ten bits."""
    bits = "".join(str(int(image[8, 16 * k + 8, 0] > 127)) for k in range(10))
    return int(bits[:9], 2), bits[9] == "1"


def episodes_of(folder, selection=None):
    return Dataset(folder, DataSettings()).episodes(selection)


@pytest.mark.parametrize("camera", ["wrist", "observation.images.top"])
def test_every_frame_is_at_its_row(real_data, camera):
    episodes = episodes_of(real_data / "numbered-v30")
    assert [episode.meta.length for episode in episodes] == [60, 53, 67, 58, 64, 61]
    for episode in episodes:
        shown = [number_in(image) for image in episode.images(camera, range(episode.meta.length))]
        assert shown == [(index, camera == "wrist") for index in episode.rows().states[:, 0]]


def test_frames_and_commands_stay_paired_at_the_models_rate(real_data):
    episodes = episodes_of(real_data / "numbered-v30")
    robot = describe_robot(episodes, DataSettings(action_kind="absolute"), 4)
    rows = tick_rows(episodes[3], ModelSettings())
    motion = read_motion(episodes[3], rows, JointMap(robot))
    shown = np.array([number_in(image)[0] for image in episodes[3].images("wrist", rows)])
    np.testing.assert_array_equal(shown, 180 + np.arange(0, 58, 3))
    np.testing.assert_array_equal(motion.states[:, 0], shown)
    np.testing.assert_allclose(motion.commands[..., 0], shown[:-1, None] + [0.5, 1.5, 2.5])


def test_the_kind_of_action_is_found(real_data):
    cr5 = describe_robot(episodes_of(real_data / "cr5-banana", "0:10"), DataSettings(), 4)
    assert not cr5.absolute.any()
    assert cr5.switches == (False,) * 6 + (True,)
    assert describe_robot(episodes_of(real_data / "piper-v30"), DataSettings(), 4).absolute.all()
    check_robot(cr5, episodes_of(real_data / "cr5-vga"))
    with pytest.raises(UserError, match="joints"):
        check_robot(cr5, episodes_of(real_data / "piper-v30"))


def test_images_inside_parquet_are_read(real_data):
    images = list(episodes_of(real_data / "pusht-images-v30")[1].images("image", [0, 5]))
    assert images[0].shape == (96, 96, 3)
    assert (images[0] != images[1]).any()


def test_a_missing_file_is_named(real_data):
    with pytest.raises(EpisodeError, match=r"episode_000001\.parquet is missing"):
        episodes_of(real_data / "gr1-v20", "1")[0].rows()
