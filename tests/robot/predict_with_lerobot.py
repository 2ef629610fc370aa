"""Prints one episode's progress by LeRobot's reward model. It takes a bundle, a dataset and an id."""

import os
import sys

os.environ["HF_HUB_OFFLINE"] = "1"

from fdjax_runtime.rewards.configuration_fdjax import FdjaxConfig
from lerobot.datasets import LeRobotDataset
from lerobot.rewards import make_reward_model
from torch.utils.data import default_collate

bundle, root, episode = sys.argv[1:]
dataset = LeRobotDataset("local/data", root=root, episodes=[int(episode)])
frames = default_collate([dataset[row] for row in range(len(dataset))])
batch = {name: values[None] for name, values in frames.items() if name.startswith("observation.")}
model = make_reward_model(FdjaxConfig(bundle=bundle, device="cpu"))
print(model.predict_progress(batch | {"task": frames["task"][:1]}).progress[0].tolist())
