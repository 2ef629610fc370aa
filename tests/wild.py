"""Small LeRobot v3 and RLDS datasets whose every row and frame shows where it belongs."""

import io
import json
import struct

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import toy
from PIL import Image

from fdjax.config.data import DataSettings
from fdjax.data.dataset import Dataset

FPS, LENGTH = 10, 8
DATA = "data/chunk-000/file-000.parquet"
EPISODES = "meta/episodes/chunk-000/file-000.parquet"
VIDEO = f"videos/{toy.WRIST}/chunk-000/file-000.mp4"
FROM, TO = f"videos/{toy.WRIST}/from_timestamp", f"videos/{toy.WRIST}/to_timestamp"


def frames(numbers):
    """Flat pictures, whose brightness gives a number below 40."""
    return np.stack([np.full((32, 48, 3), 10 + 6 * number, np.uint8) for number in numbers])


def shown(episode, camera="wrist"):
    return [round((image.mean() - 10) / 6) for image in episode.images(camera, range(episode.meta.length))]


def numbers_of(place):
    return list(range(place * LENGTH, (place + 1) * LENGTH))


def encoded(frame, kind="PNG"):
    Image.fromarray(frame).save(file := io.BytesIO(), kind)
    return file.getvalue()


def save(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path, **options)


def edit(path, change):
    """`change` gets each row. It alters the row, or returns one to take its place."""
    save(path, [change(row) or row for row in pq.read_table(path).to_pylist()])


def without(*names):
    return lambda row: {name: value for name, value in row.items() if name not in names}


def edit_episode(root, index, changes):
    edit(root / EPISODES, lambda row: row | changes if row["episode_index"] == index else row)


def opened(root, **settings):
    return Dataset(root, DataSettings(**settings))


def write_v3(root, ids=(0, 1, 2), takes=None):
    """Row n of the dataset has state [n, -n] and picture n. `takes` gives each episode's pictures instead."""
    takes = takes or [numbers_of(place) for place in range(len(ids))]
    vector = {"dtype": "float32", "shape": [2], "names": toy.JOINTS}
    info = {
        "codebase_version": "v3.0",
        "fps": FPS,
        "total_episodes": len(ids),
        "total_frames": len(ids) * LENGTH,
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "video_path": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
        "features": {
            "action": vector,
            "observation.state": vector,
            toy.WRIST: {"dtype": "video", "shape": [32, 48, 3]},
        },
    }
    rows, entries, start = [], [], 0
    for place, (index, take) in enumerate(zip(ids, takes, strict=True)):
        rows += [
            {
                "action": [number + 0.5, -number],
                "observation.state": [float(number), -number],
                "timestamp": frame / FPS,
                "frame_index": frame,
                "episode_index": index,
                "index": number,
            }
            for frame, number in enumerate(numbers_of(place))
        ]
        pointers = {
            f"{part}/{name}_index": 0
            for part in ("data", f"videos/{toy.WRIST}")
            for name in ("chunk", "file")
        }
        ranges = {"dataset_from_index": place * LENGTH, "dataset_to_index": (place + 1) * LENGTH}
        times = {FROM: start / FPS, TO: (start := start + len(take)) / FPS}
        entries.append(
            {"episode_index": index, "tasks": ["count"], "length": LENGTH} | pointers | ranges | times
        )
    save(root / DATA, rows, row_group_size=5)
    save(root / EPISODES, entries)
    (root / "meta/info.json").write_text(json.dumps(info))
    toy.write_video(root / VIDEO, frames(number for take in takes for number in take), FPS)
    return root


def add_column(root, name, value, dtype="float32", shape=(1,), names=None):
    """`value` makes a row's cell from the row."""
    edit(root / DATA, lambda row: row | {name: value(row)})
    feature = {"dtype": dtype, "shape": shape, "names": names}
    toy.edit_info(root, lambda info: info["features"].update({name: feature}))


def write_rlds(root, file_format="tfrecord"):
    """train has episodes 0 and 1 in one shard and 2 in another. val repeats episode 1 and adds one."""
    import tensorflow_datasets as tfds
    from array_record.python.array_record_module import ArrayRecordWriter

    kinds = tfds.features
    step = {
        "observation": {
            "wrist_image": kinds.Image(shape=(32, 48, 3), encoding_format="png"),
            "raw": kinds.Tensor(shape=(32, 48, 3), dtype=np.uint8, encoding="zlib"),
            "state": kinds.Tensor(shape=(2,), dtype=np.float64, encoding="bytes"),
            "natural_language_instruction": kinds.Text(),
        },
        "action": {
            "arm": {"world_vector": kinds.Tensor(shape=(2,), dtype=np.float32)},
            "gripper": np.float32,
        },
        "is_last": np.bool_,
    }
    features = kinds.FeaturesDict({"steps": kinds.Dataset(step), "episode_metadata": {"success": np.bool_}})

    def record(place):
        steps = [
            {
                "observation": {
                    "wrist_image": io.BytesIO(encoded(frame)),
                    "raw": frame,
                    "state": np.array([number, -number], np.float64),
                    "natural_language_instruction": f"zähle {place}",
                },
                "action": {
                    "arm": {"world_vector": np.array([number + 0.5, -number], np.float32)},
                    "gripper": np.nan if (last := number % LENGTH == LENGTH - 1) else 1.0,
                },
                "is_last": last,
            }
            for number, frame in zip(numbers_of(place), frames(numbers_of(place)), strict=True)
        ]
        return features.serialize_example({"steps": steps, "episode_metadata": {"success": place != 2}})

    folder, splits = root / "counting/1.0.0", {"train": [[0, 1], [2]], "val": [[1, 3]]}
    folder.mkdir(parents=True)
    for split, shards in splits.items():
        for at, places in enumerate(shards):
            path = folder / f"counting-{split}.{file_format}-{at:05d}-of-{len(shards):05d}"
            if file_format == "tfrecord":
                path.write_bytes(b"".join(_framed(record(place)) for place in places))
            else:
                writer = ArrayRecordWriter(str(path), "group_size:1")
                for place in places:
                    writer.write(record(place))
                writer.close()
    listed = [
        {"name": name, "shardLengths": [str(len(s)) for s in shards]} for name, shards in splits.items()
    ]
    description = {"name": "counting", "version": "1.0.0", "fileFormat": file_format, "splits": listed}
    (folder / "dataset_info.json").write_text(json.dumps(description))
    (folder / "features.json").write_text(json.dumps(features.to_json()))
    return root


def _framed(record):
    def checked(data):
        crc = google_crc32c.value(data)
        return data + struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) % 2**32)

    return checked(struct.pack("<Q", len(record))) + checked(record)
