"""One record out of a TFRecord or ArrayRecord file, without reading those before it."""

import struct
from functools import lru_cache
from pathlib import Path

import google_crc32c

from fdjax.errors import EpisodeError

# A TFRecord is its length, the checksum of the length, the bytes, and their checksum.
_HEADER, _CHECKSUM = struct.Struct("<QI"), struct.Struct("<I")


def read_tfrecord(path: Path, position: int) -> bytes:
    status = path.stat()
    spans = _spans(path, status.st_size, status.st_ctime_ns)
    if position >= len(spans):
        raise EpisodeError(f"{path} is cut off or damaged after {len(spans)} records")
    start, size = spans[position]
    with path.open("rb") as file:
        file.seek(start)
        record = file.read(size)
        if _CHECKSUM.unpack(file.read(_CHECKSUM.size))[0] != _checksum(record):
            raise EpisodeError(f"record {position} of {path} is damaged: its checksum is wrong")
    return record


def read_array_record(path: Path, position: int) -> bytes:
    # There is no build for every platform, and TFRecord does without.
    from array_record.python.array_record_module import ArrayRecordReader

    reader = ArrayRecordReader(str(path), "readahead_buffer_size:0,max_parallelism:0")
    try:
        if not reader.ok() or position >= reader.num_records():
            raise EpisodeError(f"{path} is cut off or damaged: it has no record {position}")
        record = reader.read([position])[0]
        reader.close()
    except RuntimeError:
        raise EpisodeError(f"record {position} of {path} is damaged") from None
    return record


@lru_cache(maxsize=4096)
def _spans(path: Path, size: int, changed: int) -> list[tuple[int, int]]:
    """The start and size of each whole record, found by hopping from header to header."""
    spans, offset = [], 0
    with path.open("rb", buffering=0) as file:
        while len(header := file.read(_HEADER.size)) == _HEADER.size:
            length, checksum = _HEADER.unpack(header)
            start = offset + _HEADER.size
            offset = start + length + _CHECKSUM.size
            if checksum != _checksum(header[:8]) or offset > size:
                break
            spans.append((start, length))
            file.seek(offset)
    return spans


def _checksum(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
