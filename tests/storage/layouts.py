"""Small datasets in the layouts of community_curated_v0 and ArmnetBench."""

import json

import toy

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
