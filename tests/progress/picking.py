"""An arm on a rail that picks an object and carries it along. In a failure, its jaws close on nothing."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import toy

FEATURES = (2, 2, 8)
GRASP, RELEASE = 0.4, 0.8
JOINTS = [f"joint{index}.pos" for index in range(6)]
NAMES = np.array(["reach", "carry", "leave"])


class Pick(NamedTuple):
    success: bool
    motion: toy.Toy
    features: np.ndarray
    stages: np.ndarray
    distances: np.ndarray


def pick(seed, success, fps=10):
    random = np.random.default_rng(seed)
    arm = np.linspace(0, 1, int(fps * random.uniform(3.2, 4)))
    closed = (arm >= GRASP) & (arm < RELEASE)
    item = arm.clip(GRASP, RELEASE) if success else np.full_like(arm, GRASP)
    stages = np.searchsorted([GRASP, RELEASE], arm, side="right") * success
    states = 1 + np.outer(arm - 0.5, [1, -1, 0.5, 0.5, 1, 0]) + 0.02 * random.standard_normal((len(arm), 6))
    actions = states.copy()
    actions[:, 5], states[:, 5] = np.where(closed, 0.5, 1.5), np.where(closed, 1 if success else 0.5, 1.5)
    waves = np.random.default_rng(0).normal(0, 3, (3, np.prod(FEATURES)))
    seen = np.sin(np.c_[arm, item, np.ones_like(arm)] @ waves) + 0.02 * random.standard_normal((len(arm), 1))
    motion = toy.Toy(states.astype(np.float32), actions.astype(np.float32), None, "Carry the block.")
    distances = np.abs(arm - np.array([GRASP, RELEASE, 1])[stages])
    return Pick(success, motion, seen.reshape(-1, *FEATURES).astype(np.float32), stages, distances)


def picks(first_seed, successes, failures, fps=10):
    return [pick(first_seed + index, index < successes, fps) for index in range(successes + failures)]


def write(root, episodes, columns=lambda _: {}, fields=lambda _: {}, fps=10):
    """`columns` of an episode are added to its rows, and `fields` to its line in the episode list."""
    extra = [{"success": episode.success} | fields(episode) for episode in episodes]
    toy.write(root, [episode.motion for episode in episodes], fps, cameras=(), joints=JOINTS, extra=extra)
    (root / "features/view").mkdir(parents=True)
    for index, episode in enumerate(episodes):
        np.save(root / f"features/view/episode_{index:06d}.npy", episode.features)
        table = pq.read_table(toy.data_file(root, index))
        for name, values in columns(episode).items():
            table = table.append_column(name, pa.array(values))
        pq.write_table(table, toy.data_file(root, index))
    added = {name: {"dtype": "other", "shape": [1]} for name in columns(episodes[0])}
    toy.edit_info(root, lambda info: info["features"].update(added))
    return root


def simulator_columns(episode):
    return {"stage": episode.stages, "distance": episode.distances[:, None].tolist()}
