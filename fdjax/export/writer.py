"""Writing a bundle, which takes its place only if PyTorch gives the sample's outputs."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from fdjax.errors import UserError
from fdjax.export.distributions import write_distributions
from fdjax.export.folder import replacing
from fdjax.nn.weights import Tensors
from fdjax.runtime.bundle.folder import MANIFEST, Bundle, sha256
from fdjax.runtime.bundle.manifest import Manifest
from fdjax.runtime.bundle.sample import TOLERANCE, deviation
from fdjax.runtime.score.members import copy_members
from fdjax.runtime.torch_models.network import Network


def write_bundle(
    out: Path, manifest: Manifest, parts: Mapping[str, Tensors], members: Mapping[str, Path]
) -> float | None:
    """Gives the largest relative difference between the twin and the sample, if there is a world model."""
    with replacing(out) as folder:
        copy_members(members, folder)
        for part, tensors in parts.items():
            ordered = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
            (folder / f"{part}.safetensors").write_bytes(save(ordered))
        write_distributions(folder, manifest.version)
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        files = {path.relative_to(folder).as_posix(): sha256(path) for path in paths}
        (folder / MANIFEST).write_text(replace(manifest, files=files).to_json(), encoding="utf-8")
        return _parity(folder) if manifest.cameras else None


def _parity(folder: Path) -> float:
    try:
        bundle = Bundle.open(folder)
        error, stage = deviation(bundle, Network(bundle))
    except UserError as failure:
        raise UserError(f"No bundle was written. {failure}") from None
    if error > TOLERANCE:
        raise UserError(
            f"No bundle was written: PyTorch and JAX differ by {error:.2g} in the {stage}, where "
            f"{TOLERANCE:g} is allowed. If `fdjax score` gives finite scores with this run, report a bug."
        )
    return error
