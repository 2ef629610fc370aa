"""The members that a run keeps beside its world model."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from fdjax.files import atomic, digest, file_digest
from fdjax.pipeline.run import Run
from fdjax.runtime.members import Card, member_bytes


def member_file(run: Run, name: str) -> Path:
    return run.tensor_file(f"members/{name}")


def write_member(path: Path, card: Card, tensors: Mapping[str, np.ndarray]) -> None:
    with atomic(path) as partial:
        partial.write_bytes(member_bytes(card, tensors))


def latents_digest(run: Run) -> str:
    parts = ("vae", *(("trunk",) if run.record.trunk else ()))
    return digest([file_digest(run.tensor_file(part)) for part in parts], run.views)
