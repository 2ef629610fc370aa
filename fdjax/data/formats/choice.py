"""Which reader a dataset gets."""

from fdjax.config.data import DataSettings
from fdjax.data.formats.arrays import ArrayReader
from fdjax.data.formats.lerobot_metadata import INFO
from fdjax.data.formats.lerobot_reader import LeRobotReader
from fdjax.data.formats.outside import GuardedReader
from fdjax.data.formats.reader import Reader
from fdjax.errors import UserError
from fdjax.runtime.plugins import import_class, is_outside
from fdjax.storage.sources import Source


def open_reader(source: Source, settings: DataSettings) -> Reader:
    """`data.reader` is asked first, and the built-in readers take what it does not recognise."""
    if ArrayReader.recognises(source):
        return ArrayReader(source, settings)
    for name in (settings.reader, "lerobot", "rlds"):
        if name != "auto" and (kind := _reader_class(name)).recognises(source):
            return GuardedReader(source, settings, kind) if is_outside(name) else kind(source, settings)
    outside = f" {settings.reader} does not recognise it either." if is_outside(settings.reader) else ""
    raise UserError(
        f"{source} is not a LeRobot dataset, since {INFO} is missing, and not RLDS, which has a "
        f"dataset_info.json.{outside} Give the folder that holds one of them, or name a reader for its "
        "format with --data.reader."
    )


def is_dataset(source: Source, reader: str) -> bool:
    """Whether it is of a format that a collection can hold: LeRobot's, or that of an outside `reader`."""
    return LeRobotReader.recognises(source) or (
        is_outside(reader) and bool(_reader_class(reader).recognises(source))
    )


def _reader_class(name: str) -> type[Reader]:
    if name == "lerobot":
        return LeRobotReader
    if name == "rlds":
        from fdjax.data.formats.rlds_reader import RldsReader  # Importing tensorflow-datasets takes seconds.

        return RldsReader
    return import_class(name, Reader, subclass=True)
