"""Playing episodes to a monitor."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import fdjax
from fdjax.config.data import DataSettings
from fdjax.data.dataset import Dataset

SCRIPT = Path(__file__).with_name("replay_episodes.py")


def play(monitor, episode, fps=10, frames=None, start=0.0):
    """The verdict at each of a toy episode's `frames`."""
    verdicts = []
    for index in frames or range(len(episode.states)):
        seen = {"wrist": episode.frames[index]}
        verdicts.append(monitor.observe(seen, episode.states[index], time=start + index / fps))
        monitor.act(episode.actions[index])
        monitor.wait()
    return verdicts


def scores(verdicts):
    return [verdict.score for verdict in verdicts if verdict.fresh]


def compare_with_score(command, run, bundle, datasets, folder):
    """Replay `datasets` (path: episodes) with `command`. Gives the worst relative error, and the alarms."""
    offline = {}
    for number, (root, chosen) in enumerate(datasets.items()):
        exact = fdjax.Run.open(run, {"compute.precision": "float32"})
        table = pq.read_table(fdjax.score(exact, root, folder / f"{number}.parquet", episodes=chosen).path)
        for episode in Dataset(root, DataSettings()).episodes(chosen):
            name, rows = f"{number}-{episode.meta.index}", episode.rows()
            frames = np.stack(list(episode.images("wrist", range(episode.meta.length))))
            np.savez(folder / name, f=frames, s=rows.states, a=rows.actions, fps=episode.dataset.info.fps)
            offline[name] = [row for row in table.to_pylist() if row["episode_index"] == episode.meta.index]
    files = [folder / f"{name}.npz" for name in offline]
    result = subprocess.run([*command, bundle, *files], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    worst, alarms = 0.0, []
    for name, live in json.loads(result.stdout).items():
        frames, values, alarmed = zip(*live, strict=True)
        assert list(frames) == [row["frame_index"] for row in offline[name]]
        assert list(alarmed) == [row["alarm"] for row in offline[name]]
        expected = np.array([row["score"] for row in offline[name]])
        # A scaled score is centred on 0 and alarms near 1, so errors next to 0 are taken relative to 0.1.
        worst = max(worst, (np.abs(values - expected) / np.maximum(np.abs(expected), 0.1)).max())
        print(f"{name}: relative error {(np.abs(values - expected) / (np.abs(expected) + 1e-30)).max():.1e}")
        alarms.append(any(alarmed))
    return worst, alarms
