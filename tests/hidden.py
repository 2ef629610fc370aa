"""Made-up hidden states, and toy datasets that carry them as side files."""

import numpy as np
import toy

from fdjax.probes.pool import Rollout

WIDTH = 6
QUICK = {
    "data.features": "hidden",
    "probe.width": 8,
    "probe.steps": 60,
    "probe.learning_rate": 0.03,
}


def states(seed, length, failed, signal=3.0, onset=5):
    """Noise, in which one unit of a failure rises at `onset`."""
    vectors = np.random.default_rng([7, seed]).standard_normal((length, WIDTH), np.float32)
    vectors[onset:, 0] += signal * failed
    return vectors


def rollouts(count, signal, seed=0, tasks=2):
    """Every third fails, and runs to the time-out."""
    lengths = np.random.default_rng(seed).integers(15, 25, count)
    return [
        Rollout(
            f"task {index % tasks}",
            index % 3 > 0,
            str(index),
            states(1000 * seed + index, length if index % 3 else 40, index % 3 == 0, signal),
        )
        for index, length in enumerate(lengths)
    ]


def add(root, episodes, name="hidden"):
    (root / "features" / name).mkdir(parents=True)
    for index, vectors in enumerate(episodes):
        np.save(side_file(root, index, name), vectors)
    return root


def side_file(root, index, name="hidden"):
    return root / "features" / name / f"episode_{index:06d}.npy"


def write(root, seeds, failed, fields=None, episodes=None, cameras=()):
    """`fields` gives more for each episode's line of the episodes table."""
    episodes = episodes or [toy.episode(seed, 20 + seed % 9) for seed in seeds]
    extra = [{"success": not bad} | (fields[place] if fields else {}) for place, bad in enumerate(failed)]
    toy.write(root, episodes, cameras=cameras, extra=extra)
    return add(
        root, [states(*pair) for pair in zip(seeds, (len(e.states) for e in episodes), failed, strict=True)]
    )
