"""A two-joint robot that pans a camera over a pattern, its LeRobot v2.1 writer, and a tiny DINOv2."""

import json
import os
from dataclasses import dataclass

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.numpy import save_file

import fdjax

SIDE = 56
JOINTS = ["pan.pos", "tilt.pos"]
WRIST = "observation.images.wrist"


@dataclass
class Toy:
    states: np.ndarray
    actions: np.ndarray
    frames: np.ndarray
    task: str = "look around"


def view(state):
    y, x = np.mgrid[:SIDE, :SIDE] + state[::-1, None, None]
    waves = np.stack([np.sin(x / 14), np.sin(y / 14), np.cos((x + y) / 19)], axis=-1)
    return (128 + 100 * waves).astype(np.uint8)


def episode(seed, length=40, fps=10, knocked=None):
    """Each target is reached one frame after it is sent. The path is the same at any frame rate."""
    random = np.random.default_rng(seed)
    times = np.arange(length + 1)[:, None, None] / fps
    waves = np.sin(times * random.uniform(1, 6, (3, 2)) + random.uniform(0, 7, (3, 2)))
    path = (30 + 6 * waves.sum(axis=1)).astype(np.float32)
    seen = path[:-1].copy()
    if knocked is not None:
        seen[knocked:] += 40
    return Toy(path[:-1].copy(), path[1:].copy(), np.stack([view(state) for state in seen]))


def in_memory(*episodes):
    held = [
        {"images": {"wrist": each.frames}, "states": each.states, "actions": each.actions}
        for each in episodes
    ]
    return fdjax.Dataset.from_arrays(held, 10, joint_names=JOINTS)


def write_video(path, frames, fps=10, codec="libx264", options=None):
    # SVT-AV1 reads this once in a process, and another test checks that it is quiet.
    os.environ.setdefault("SVT_LOG", "1")
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        options = options or {"crf": "12", "preset": "veryfast", "threads": "1"}
        if codec == "libx264":
            # With B-frames, x264's AVX-512 macroblock tree depends on stale memory, so equal frames differ.
            options = options | {"x264-params": "cpu-independent=1"}
        stream = container.add_stream(codec, fps, options)
        stream.height, stream.width = frames.shape[1:3]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())


def video_file(root, index, camera=WRIST):
    return root / f"videos/chunk-000/{camera}/episode_{index:06d}.mp4"


def data_file(root, index):
    return root / f"data/chunk-000/episode_{index:06d}.parquet"


def write(root, episodes, fps=10, cameras=(WRIST,), joints=JOINTS, ids=None, extra=None):
    """`extra` gives more fields for each episode's line in meta/episodes.jsonl."""
    vector = {"dtype": "float32", "shape": [episodes[0].states.shape[1]], "names": joints}
    info = {
        "codebase_version": "v2.1",
        "fps": fps,
        "chunks_size": 1000,
        "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "video_path": "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
        "features": {"action": vector, "observation.state": vector}
        | {camera: {"dtype": "video", "shape": [SIDE, SIDE, 3]} for camera in cameras},
    }
    (root / "meta").mkdir(parents=True)
    (root / "meta/info.json").write_text(json.dumps(info))
    data_file(root, 0).parent.mkdir(parents=True)
    lines, total = [], 0
    for place, (index, toy) in enumerate(zip(ids or range(len(episodes)), episodes, strict=True)):
        length = len(toy.states)
        columns = {
            "action": list(toy.actions),
            "observation.state": list(toy.states),
            "frame_index": range(length),
            "episode_index": [index] * length,
            "index": range(total, total + length),
        }
        total += length
        pq.write_table(pa.table(columns), data_file(root, index))
        for number, camera in enumerate(cameras):
            write_video(video_file(root, index, camera), np.roll(toy.frames, number, axis=-1), fps)
        line = {"episode_index": index, "tasks": [toy.task], "length": length} | (
            extra[place] if extra else {}
        )
        lines.append(json.dumps(line))
    (root / "meta/episodes.jsonl").write_text("\n".join(lines))
    return root


def arrays(dataset):
    """Its episodes, decoded, as `Dataset.from_arrays` takes them."""
    return [
        {
            "images": {key: list(item.images(key, range(item.meta.length))) for key in dataset.cameras},
            "states": item.rows().states,
            "actions": item.rows().actions,
        }
        for item in dataset
    ]


def edit_info(root, change):
    info = json.loads((root / "meta/info.json").read_text())
    change(info)
    (root / "meta/info.json").write_text(json.dumps(info))


def write_trunk(folder, width=16):
    random = np.random.default_rng(0)
    shapes = {
        "embeddings.cls_token": (1, 1, width),
        "embeddings.position_embeddings": (1, 17, width),
        "embeddings.patch_embeddings.projection.weight": (width, 3, 14, 14),
        "embeddings.patch_embeddings.projection.bias": (width,),
    }
    attention = ["attention.attention.query", "attention.attention.key", "attention.attention.value"]
    for name in [*attention, "attention.output.dense", "mlp.fc1", "mlp.fc2"]:
        shapes |= {f"encoder.layer.0.{name}.weight": (width, width), f"encoder.layer.0.{name}.bias": (width,)}
    for name in [
        "norm1.weight",
        "norm1.bias",
        "norm2.weight",
        "norm2.bias",
        "layer_scale1.lambda1",
        "layer_scale2.lambda1",
    ]:
        shapes[f"encoder.layer.0.{name}"] = (width,)
    tensors = {name: 0.05 * random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    tensors["embeddings.patch_embeddings.projection.bias"] *= 20
    save_file(tensors, folder / "model.safetensors")
    config = {
        "model_type": "dinov2",
        "hidden_act": "gelu",
        "patch_size": 14,
        "qkv_bias": True,
        "num_hidden_layers": 1,
        "hidden_size": width,
        "num_attention_heads": 2,
        "mlp_ratio": 1,
        "layer_norm_eps": 1e-6,
    }
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def tiny_settings(trunk):
    return {
        "trunk.weights": str(trunk),
        "trunk.image_size": SIDE,
        "trunk.blocks": [1],
        "vae.channels": 4,
        "vae.width": 16,
        "vae.depth": 0,
        "vae_train.steps": 150,
        "model.width": 32,
        "model.depth": 1,
        "model.heads": 2,
        "model.mlp": 32,
        "model.action_depth": 0,
        "train.steps": 500,
        "train.batch": 16,
        "train.learning_rate": 6e-3,
        "pose.steps": 200,
        "pose.width": 32,
        "augment.relit_copies": 1,
        "compute.batch": 16,
        "compute.precision": "float32",
    }
