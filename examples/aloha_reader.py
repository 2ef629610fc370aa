"""Reads ALOHA's HDF5 recordings: a folder of episode_N.hdf5. It needs `pip install h5py`.

fdjax inspect FOLDER --plugin examples/aloha_reader.py --data.reader aloha_reader:AlohaReader
"""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import h5py
import numpy as np
from PIL import Image

from fdjax import DatasetInfo, DataSettings, EpisodeMeta, Feature, Reader, Source, UserError

COLUMNS = {"action": "action", "observation.state": "observations/qpos"}
CAMERAS = "observations/images"


def episode_files(source: Source) -> dict[int, str]:
    _, names = source.entries()
    return {int(found[1]): name for name in names if (found := re.fullmatch(r"episode_(\d+)\.hdf5", name))}


class AlohaReader(Reader):
    format = "ALOHA HDF5"

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return bool(episode_files(source))

    def __init__(self, source: Source, settings: DataSettings) -> None:
        super().__init__(source, settings)
        self.files = episode_files(source)
        self.ids = sorted(self.files)
        for index in self.ids:  # The first file that is whole describes them all.
            with suppress(OSError, KeyError), self.open(index) as file:
                joints = {name: Feature(shape=file[key].shape[1:]) for name, key in COLUMNS.items()}
                cameras = {name: Feature(dtype="image") for name in file[CAMERAS]}
                self.info = DatasetInfo(fps=50, features=joints | cameras)
                return
        raise UserError(f"No file in {source} is a whole ALOHA episode. Check the recordings.")

    def open(self, index: int) -> h5py.File:
        return h5py.File(self.source.fetch(self.files[index]), "r")

    def meta(self, index: int) -> EpisodeMeta:
        with self.open(index) as file:
            return EpisodeMeta(index, len(file["action"]), data_file=self.files[index])

    def table(self, meta: EpisodeMeta, columns: Sequence[str]) -> dict[str, np.ndarray]:
        with self.open(meta.index) as file:
            return {name: file[COLUMNS[name]][:] for name in columns}

    def frames(self, meta: EpisodeMeta, camera: str, rows: Sequence[int]) -> Iterator[np.ndarray]:
        with self.open(meta.index) as file:
            stored, compressed = file[CAMERAS][camera], file.attrs.get("compress")
            for row in rows:
                if compressed:  # cv2.imencode took the RGB frame for BGR. JPEG ignores the padding.
                    yield np.asarray(Image.open(io.BytesIO(stored[row].tobytes())))[..., ::-1]
                else:
                    yield stored[row]
