"""Writing a bundle, which takes its place only if PyTorch gives the sample's outputs."""

import shutil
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
from fdjax.runtime.bundle.manifest import CameraSpec, Manifest
from fdjax.runtime.bundle.sample import TOLERANCE, deviation
from fdjax.runtime.torch_models.network import Network


def write_bundle(
    out: Path, manifest: Manifest, parts: Mapping[str, Tensors], copied: Mapping[Path, Path]
) -> float | None:
    """Gives the largest relative difference between PyTorch and the sample, if there is a camera model."""
    with replacing(out) as folder:
        for name, path in copied.items():
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(path, folder / name)
        for part, tensors in parts.items():
            ordered = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
            (folder / f"{part}.safetensors").write_bytes(save(ordered))
        write_distributions(folder, manifest.version)
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        files = {path.relative_to(folder).as_posix(): sha256(path) for path in paths}
        (folder / MANIFEST).write_text(replace(manifest, files=files).to_json(), encoding="utf-8")
        return _parity(folder, manifest.camera_model) if manifest.camera_model else None


def _parity(folder: Path, spec: CameraSpec) -> float:
    try:
        bundle = Bundle.open(folder, plugins=spec.outside_names)
        error, stage = deviation(bundle, Network(bundle))
    except UserError as failure:
        raise UserError(f"No bundle was written. {failure}") from None
    if error > TOLERANCE:
        bug = "If `fdjax score` gives finite scores with this run, report a bug"
        advice = f"Check {' and '.join(spec.outside_names)}" if spec.outside_names else bug
        raise UserError(
            f"No bundle was written: PyTorch and JAX differ by {error:.2g} in the {stage}, where "
            f"{TOLERANCE:g} is allowed. {advice}."
        )
    return error
