"""Small datasets in the layouts of community_curated_v0 and ArmnetBench."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import toy

from fdjax.data.labels import Label
from fdjax.data.writing.lerobot import write_dataset

KEEP = {"verdict": "keep", "overall_score": 8, "task_completion_visible": "yes"}


def camera(name):
    return f"observation.images.{name}"


def member(root, kinds, judgments=(KEEP, KEEP), seed=0, length=6, fps=10):
    """`kinds` by camera name. An episode whose judgment is None has none."""
    episodes = [toy.episode(seed + number, length, fps) for number in range(len(judgments))]
    toy.write(root, episodes, fps, cameras=list(map(camera, kinds)))
    cameras = {name: {"kind": kind} for name, kind in kinds.items()}
    (root / "meta/camera_kinds.json").write_text(json.dumps({"cameras": cameras}))
    rows = [{"episode_index": index, **fields} for index, fields in enumerate(judgments) if fields]
    (root / "meta/judgments.json").write_text(json.dumps({"judgments": rows}))
    return root


def benchmark(root, takes):
    """v3.0 at 20 fps. Each take is a task, a policy_type and a success_class."""
    with write_dataset(root, fps=20, joints=toy.JOINTS, robot_type="so101") as writer:
        for seed, (task, _, outcome) in enumerate(takes):
            take = toy.episode(seed, 40, 20, knocked=20 if outcome == "failure" else None)
            frames = np.pad(take.frames, [(0, 0), (4, 4), (4, 4), (0, 0)])
            cameras = {camera("front"): frames[..., ::-1].copy(), camera("wrist"): frames}
            writer.add(task, take.states, take.actions, cameras, Label(outcome == "successful"))
    (path,) = root.glob("meta/episodes/*/*.parquet")
    table = pq.read_table(path)
    for name, place in (("policy_type", 1), ("success_class", 2)):
        table = table.append_column(name, pa.array([take[place] for take in takes]))
    pq.write_table(table, path)
    return root
