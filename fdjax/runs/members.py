"""The members that a run keeps beside its world model, and which of them join its score."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError

from fdjax.config.loading import describe
from fdjax.errors import UserError
from fdjax.runs.folder import CameraModel, RunFolder
from fdjax.runtime.score.ensemble import UNSCALED, WORLD_MODEL, Ensemble
from fdjax.runtime.score.members import Card, member_bytes, member_path
from fdjax.runtime.score.scales import Scale
from fdjax.storage.files import atomic, digest, file_digest, read_json

FUSION = "fusion.json"
PROBE = "probe"


class Fusion(BaseModel, frozen=True):
    """fusion.json."""

    votes: dict[str, Scale]
    files: dict[str, str]
    """The digest of each member that has a vote."""
    readout: str
    """The one that the world model's scale is for."""
    seen: tuple[str, ...]
    """The fingerprints and families of the episodes that `fuse` was given to scale on."""


def member_file(run: RunFolder, name: str) -> Path:
    return member_path(run.folder, name)


def member_files(run: RunFolder) -> dict[str, Path]:
    if run.camera_model is None:
        return {PROBE: run.tensor_file("detector")}
    pattern = member_file(run, "[!.]*")
    return {path.stem: path for path in sorted(pattern.parent.glob(pattern.name))}


def write_member(path: Path, card: Card, tensors: Mapping[str, np.ndarray]) -> None:
    with atomic(path) as partial:
        partial.write_bytes(member_bytes(card, tensors))


def latents_digest(run: CameraModel) -> str:
    parts = ("vae", *(("trunk",) if run.record.trunk else ()))
    return digest([file_digest(run.tensor_file(part)) for part in parts], run.views)


def read_fusion(run: RunFolder) -> Fusion | None:
    path = run.folder / FUSION
    if not path.is_file():
        return None
    try:
        fusion = Fusion.model_validate(read_json(path))
    except ValidationError as error:
        raise UserError(f"{path} is damaged ({describe(error)}). Run `fdjax fuse` again.") from None
    files = member_files(run)
    for name, known in fusion.files.items():
        if name not in files or file_digest(files[name]) != known:
            raise UserError(
                f"{member_file(run, name)} is not the one that was fused. Run `fdjax fuse` again."
            )
    if run.settings.score.readout != fusion.readout:
        raise UserError(f"{run.folder} was fused under --score.readout {fusion.readout}. Use that one.")
    return fusion


def open_ensemble(run: RunFolder, files: Mapping[str, Path], votes: Mapping[str, Scale] | None) -> Ensemble:
    """Without `votes`, the run's own detector alone gives the score."""
    ensemble = Ensemble(files, votes or {WORLD_MODEL if run.camera_model else PROBE: UNSCALED})
    rate = run.settings.data.rate
    for name, card in ensemble.cards.items():
        if card.rate != rate:
            raise UserError(
                f"{files[name]} ticks at {card.rate:g} Hz, and {run.folder} at {rate:g} Hz. Train it again "
                f"with --data.rate {rate:g}."
            )
        if card.latents and card.latents != latents_digest(run.required_camera_model()):
            raise UserError(f"{files[name]} reads the latents of another run. Train it on {run.folder}.")
    return ensemble
