"""Run by LeRobot's Python: OUT.npz REPO_ID ROOT... stores what its own reader finds in each dataset."""

import sys
from pathlib import Path

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.datasets.scores import list_scores, load_episode_scores, load_scores, merge_scores

out, repo_id, *roots = sys.argv[1:]
found = {}
for root in map(Path, roots):
    dataset = LeRobotDataset(repo_id, root=root, video_backend="pyav")
    items = [dataset[index] for index in range(len(dataset))]
    for key in ("episode_index", "frame_index", "action", "observation.state"):
        found[f"{root.name}/{key}"] = np.stack([item[key].numpy() for item in items])
    for key in dataset.meta.camera_keys:
        found[f"{root.name}/{key}"] = np.stack(
            [(255 * item[key]).round().byte().permute(1, 2, 0).numpy() for item in items]
        )
    if names := list_scores(dataset):
        merge_scores(dataset, names, name="merged")
        for episode in set(load_scores(dataset, "merged", download=False)["episode_index"]):
            for column, values in load_episode_scores(dataset, "merged", episode, download=False).items():
                found[f"{root.name}/scores/{episode}/{column}"] = values
np.savez(out, **found)
