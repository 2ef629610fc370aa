"""Runs under LeRobot's Python. For each line on stdin, a number of workers, it loads the rows once."""

import sys

from lerobot.datasets.lerobot_dataset import LeRobotDataset
from torch.utils.data import DataLoader, Subset


def main(root: str, rows: str) -> None:
    dataset = LeRobotDataset("local/timed", root=root, return_uint8=True)
    wanted = Subset(dataset, [int(row) for row in rows.split(",")])
    loaders: dict[int, DataLoader] = {}
    for workers in map(int, sys.stdin):
        if workers not in loaders:
            # Spawned, since a fork would share the decoders that the loader without workers has open.
            options = {"persistent_workers": True, "multiprocessing_context": "spawn"} if workers else {}
            loaders[workers] = DataLoader(wanted, batch_size=32, num_workers=workers, **options)
        print(sum(len(batch["action"]) for batch in loaders[workers]), dataset._video_backend, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
