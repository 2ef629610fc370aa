import pytest
from sweeping import BRIEF, write_sweep


@pytest.fixture
def sweep_file(tmp_path, demos, rollouts, tiny):
    """Writes a sweep over the toy robot whose runs take a few steps. Its dev split has 3 successes."""
    labels = tmp_path / "labels.csv"
    labels.write_text("episode_index,success\n" + "".join(f"{i},{int(i < 24)}\n" for i in range(28)))

    def write(settings=None, **keys):
        usual = {
            "train": str(demos),
            "episodes": "0:4",
            "dev": str(rollouts),
            "dev_episodes": "21:26",
            "dev_labels": str(labels),
            "settings": tiny | BRIEF | (settings or {}),
        }
        return write_sweep(tmp_path / "sweep.yaml", **usual | keys)

    return write
