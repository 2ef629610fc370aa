"""What of a camera model goes into a bundle. The PyTorch models read the tensors by the same names."""

import re
from pathlib import Path

import numpy as np

from fdjax.detectors.choice import detector_class
from fdjax.encoders.choice import trunk_class
from fdjax.encoders.vae import Vae
from fdjax.errors import UserError
from fdjax.nn.weights import Tensors
from fdjax.runs.folder import CameraModel
from fdjax.runs.held_out import read_held_out
from fdjax.runs.tensor_files import read_tensors
from fdjax.runtime.bundle.folder import POSE_MODEL
from fdjax.runtime.bundle.manifest import Architecture, CameraSpec, TrunkSpec
from fdjax.runtime.bundle.sample import Sample
from fdjax.runtime.plugins import is_outside
from fdjax.runtime.score.channels.novelty import UnfamiliarView, view_distances
from fdjax.runtime.score.channels.protocol import Channel
from fdjax.runtime.score.channels.state import memory_bank, state_path
from fdjax.runtime.score.images import prepare_image
from fdjax.runtime.score.trajectory import Trajectory
from fdjax.scoring.batch_scorer import BatchScorer

_LEAST_SAMPLE_STEPS = 4


def check_torch_models(run: CameraModel) -> None:
    settings = run.settings
    parts: list[tuple[str, str, str]] = [
        ("detector", settings.detector, detector_class(settings).torch_model)
    ]
    if run.record.trunk is not None:
        parts.append(("trunk", settings.trunk.kind, trunk_class(settings.trunk).torch_model))
    for part, name, torch_model in parts:
        if not torch_model and not is_outside(name):
            raise UserError(
                f"{run} is the baseline {name}, and only the world model and the probes run on a robot. "
                "Train without --detector."
            )
        if not torch_model:
            raise UserError(
                f"The {part} {name} works offline, but has no PyTorch model to run on a robot. Write one, "
                "and name it in the class's torch_model. See docs/extending.md."
            )


def camera_parts(scorer: BatchScorer) -> tuple[CameraSpec, dict[str, Tensors], dict[Path, Path]]:
    """Its description, its tensors by file, and the run's files that go along, by their new place."""
    run, held_out = scorer.run, read_held_out(scorer.run)
    sample = _sample(scorer, max(held_out, key=run.windowing.count))
    parts = (
        {
            "vae": _for_scoring(run.tensor_file("vae"), Vae.training_only),
            "world_model": _for_scoring(
                run.tensor_file("detector"), detector_class(run.settings).training_only
            ),
            "sample": {name: part for name, part in sample._asdict().items() if part is not None},
        }
        | ({POSE_MODEL: read_tensors(run.tensor_file(POSE_MODEL))} if run.reads_pose else {})
        | ({} if run.record.trunk is None else {"trunk": read_tensors(run.tensor_file("trunk"))})
    )
    starts = [np.abs(each.states[: run.windowing.lead + 1]).max(axis=0) for each in held_out]
    bank = memory_bank(run.folder, run.views)
    distances = np.concatenate([view_distances(bank, each) for each in held_out])
    spec = CameraSpec(
        cameras=run.views,
        substeps=run.settings.data.substeps,
        robot=run.record.robot,
        start_size=tuple(np.min(starts, axis=0).tolist()),
        view_distances=tuple(np.quantile(distances, 0.9, axis=0).tolist()),
        architecture=_architecture(run),
        channels=run.settings.score.channels if run.channels else (),
        scales=scorer.readout.scales,
        sample_levels=tuple(scorer.readout.names),
    )
    kinds: list[type[Channel]] = [*run.channels, UnfamiliarView]
    states = {state_path(run.folder, kind) for kind in kinds}
    return spec, parts, {path.relative_to(run.folder): path for path in states}


def _for_scoring(path: Path, training_only: str) -> Tensors:
    """The PyTorch models refuse any tensor that they do not use."""
    tensors = read_tensors(path)
    return {
        name: each for name, each in tensors.items() if not (training_only and re.match(training_only, name))
    }


def _architecture(run: CameraModel) -> Architecture:
    settings, trunk, named = run.settings, None, set(Architecture.__dataclass_fields__)
    if run.record.trunk is not None:
        kind = trunk_class(settings.trunk)
        trunk = TrunkSpec(
            kind.torch_model, settings.trunk.image_size, kind.pixel_mean, kind.pixel_std, run.record.trunk
        )
    return Architecture(
        trunk=trunk,
        features=run.record.feature_shape,
        vae_depth=settings.vae.depth,
        smooth=settings.vae.smooth,
        cameras=len(run.views),
        torch_model=detector_class(settings).torch_model,
        options=settings.detector_options.model_dump(),
        **settings.model.model_dump(include=named),
        **settings.score.model_dump(include=named),
    )


def _sample(scorer: BatchScorer, longest: Trajectory) -> Sample:
    """A run keeps no pictures, so the frame is made up: patches of colour, in a size that needs resizing."""
    run, random = scorer.run, np.random.default_rng(0)
    if run.record.trunk is None:
        frame = prepared = random.standard_normal(run.record.feature_shape, np.float32)
    else:
        frame = random.integers(0, 256, (9, 12, 3), np.uint8).repeat(20, axis=0).repeat(20, axis=1)
        prepared = prepare_image(frame, run.settings.trunk.image_size)
    steps = min(max(scorer.readout.history, _LEAST_SAMPLE_STEPS), run.windowing.count(longest))
    trajectory = longest.between(0, run.first_scored + steps)
    evidence = scorer.solver.solve(longest).between(0, steps)
    levels = scorer.readout.read(trajectory, evidence, steps=1).levels
    return Sample(
        frame[None],
        scorer.encoder.encode([prepared]),
        np.stack(trajectory.latents),
        *trajectory.motion,
        evidence.surprise,
        evidence.log_std,
        np.concatenate(list(levels.values())),
        evidence.pose,
    )
