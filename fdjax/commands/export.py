"""`export`: a run as a bundle for the robot."""

import logging
from dataclasses import dataclass, replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from fdjax.commands.calibrate import fit_calibration
from fdjax.config.detector import PROBES
from fdjax.config.loading import Overrides, override
from fdjax.data.episodes import Episode
from fdjax.errors import EpisodeError, UserError
from fdjax.export.folder import check_replaceable
from fdjax.export.parts import architecture, for_scoring
from fdjax.nn.weights import Tensors
from fdjax.runs.calibration import Calibration, check_no_other, find_calibration, made_with, store_calibration
from fdjax.runs.folder import Run, open_run
from fdjax.runs.held_out import read_held_out
from fdjax.runs.members import is_probe
from fdjax.runs.tensor_files import read_tensors
from fdjax.runtime.bundle import manifest as bundled
from fdjax.runtime.bundle.folder import RECORDS
from fdjax.runtime.bundle.sample import Sample, last_levels
from fdjax.runtime.live.views import view_distances
from fdjax.runtime.records.thresholds import calibration_file, calibration_files
from fdjax.runtime.score.images import prepare_image
from fdjax.runtime.score.readout import MEMORY_STEPS, MEMORY_TICKS, REVISION
from fdjax.runtime.score.reference import Reference
from fdjax.runtime.score.robot import RobotSpec
from fdjax.runtime.score.trace import Trace
from fdjax.runtime.score.trajectory import Trajectory
from fdjax.scoring.scorer import Scorer
from fdjax.storage.bucket import local_output
from fdjax.storage.files import digest

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Exported:
    folder: Path
    calibration: bundled.Calibration | None
    """The run's. Without one the bundle only logs, until it is calibrated on the robot."""
    calibrated_on_robot: bool
    """Whether the folder holds a threshold made on the robot for this detector. It comes before the run's."""
    parity: float | None
    """The largest relative difference between PyTorch and JAX on the bundle's sample.

    None for a probe alone, which the robot scores with the very code of `fdjax score`.
    """


def export_bundle(
    run: str | Path,
    out: str | Path,
    *,
    dataset: str | Path | None = None,
    overrides: Overrides | None = None,
) -> Exported:
    """Write the bundle `out`, or replace one there and keep what the robot wrote into it.

    A threshold made in bfloat16 is made again in float32. `dataset` has its episodes, if they moved.
    """
    opened, folder = open_run(run, overrides), local_output(out).resolve()
    if opened.settings.detector not in ("world_model", *PROBES):
        raise UserError(
            f"{run} is the baseline {opened.settings.detector}, and only the world model and the probes "
            "run on a robot. Train without --detector."
        )
    if find_spec("torch") is None:
        raise UserError("Exporting needs PyTorch. In fdjax's folder, run: pip install '.[export]'")
    from fdjax.export.writer import write_bundle

    check_replaceable(folder)
    exact = replace(opened, settings=override(opened.settings, {"compute.precision": "float32"}))
    scorer = Scorer(exact)
    manifest = _manifest(scorer, _float32_calibration(opened, scorer, dataset))
    parts: dict[str, Tensors] = {}
    if not is_probe(exact):
        manifest, parts = _with_world_model(manifest, scorer)
    parity = write_bundle(folder, manifest, parts, scorer.ensemble.files)
    on_robot = calibration_file(folder / RECORDS, manifest.detector).is_file()
    if not on_robot and calibration_files(folder / RECORDS):
        _log.warning("The threshold made on the robot is kept, but is for another detector and is not used.")
    return Exported(folder, manifest.calibration, on_robot, parity)


def _float32_calibration(run: Run, scorer: Scorer, dataset: str | Path | None) -> Calibration | None:
    """That of `run`'s own settings, in the precision of `scorer`."""
    own, exact = find_calibration(run, made_with(run)), find_calibration(run, scorer.made_with)
    if own is None and exact is None:
        check_no_other(run, scorer.made_with)
    if own is None or (exact is not None and _recipe(exact) == _recipe(own)):
        return exact
    _log.info("The threshold was made in bfloat16. Making it again in float32, from the same episodes.")
    remade = fit_calibration(scorer, _episodes(scorer, own, dataset), own.alpha, own.band, own.per_task)[0]
    if exact is None:
        store_calibration(run, remade)
    else:
        _log.warning(
            "The run keeps a float32 threshold from other episodes or another alpha, which the bundle does "
            "not get. To export that one, add --compute.precision float32."
        )
    return remade


def _recipe(calibration: Calibration) -> object:
    fingerprints = [item.fingerprint for item in calibration.episodes]
    return calibration.alpha, calibration.band, calibration.per_task, fingerprints


def _episodes(scorer: Scorer, calibration: Calibration, dataset: str | Path | None) -> dict[str, Episode]:
    """Those of `calibration` in its order, known by their fingerprints."""
    root = dataset or calibration.source
    advice = (
        "The threshold was made in bfloat16, and must be made again in float32. Give --dataset the dataset "
        f"{calibration.episodes[0].dataset}, which the run was calibrated on."
    )
    if not root or not ("://" in str(root) or dataset or Path(root).is_dir()):
        raise UserError(f"The calibration episodes are not at {root or 'a known place'}. {advice}")
    found: dict[str, Episode] = {}
    for episode in scorer.select(root, None):
        try:
            found.setdefault(episode.fingerprint(scorer.run.views), episode)
        except EpisodeError:
            continue
    if missing := [item.episode_index for item in calibration.episodes if item.fingerprint not in found]:
        raise UserError(f"{root} lacks {len(missing)} calibration episodes, such as {missing[:10]}. {advice}")
    return {item.fingerprint: found[item.fingerprint] for item in calibration.episodes}


def _manifest(scorer: Scorer, calibration: Calibration | None) -> bundled.Manifest:
    """As for a probe alone."""
    run = scorer.run
    thresholds = None
    if calibration is not None:
        thresholds = bundled.Calibration(
            calibration.alpha,
            calibration.band,
            calibration.per_task,
            len(calibration.episodes),
            calibration.thresholds,
        )
    return bundled.Manifest(
        version=version("fdjax"),
        detector=digest(scorer.made_with),
        readout_revision=REVISION,
        cameras=(),
        rate=run.settings.data.rate,
        substeps=run.settings.data.substeps,
        body=RobotSpec(*(getattr(run.record.robot, name) for name in RobotSpec.__dataclass_fields__)),
        start_size=(),
        view_distances=(),
        architecture=bundled.NO_WORLD_MODEL,
        scales=scorer.scales,
        calibration=thresholds,
        files={},
        members=tuple(scorer.ensemble.files),
        votes=dict(scorer.ensemble.votes),
    )


def _with_world_model(
    manifest: bundled.Manifest, scorer: Scorer
) -> tuple[bundled.Manifest, dict[str, Tensors]]:
    run, trajectories = scorer.run, read_held_out(scorer.run)
    files = {"vae": "vae", "world_model": "detector"} | ({"trunk": "trunk"} if run.record.trunk else {})
    parts = {part: for_scoring(read_tensors(run.tensor_file(name))) for part, name in files.items()}
    parts["reference"] = read_tensors(run.tensor_file("reference"))
    parts["sample"] = _sample(scorer, trajectories)._asdict()
    reference = Reference.from_tensors(parts["reference"])
    starts = [np.abs(trajectory.states[: run.windowing.lead + 1]).max(axis=0) for trajectory in trajectories]
    distances = np.concatenate([view_distances(reference, trajectory) for trajectory in trajectories])
    described = replace(
        manifest,
        cameras=run.views,
        start_size=tuple(np.min(starts, axis=0).tolist()),
        view_distances=tuple(np.quantile(distances, 0.9, axis=0).tolist()),
        architecture=architecture(run.settings, run.record.trunk, run.record.feature_shape),
    )
    return described, parts


def _sample(scorer: Scorer, trajectories: list[Trajectory]) -> Sample:
    """A run keeps no pictures, so the frame is made up: patches of colour, in a size that needs resizing."""
    run, random = scorer.run, np.random.default_rng(0)
    if run.record.trunk is None:
        frame = prepared = random.standard_normal(run.record.feature_shape, np.float32)
    else:
        frame = random.integers(0, 256, (9, 12, 3), np.uint8).repeat(20, axis=0).repeat(20, axis=1)
        prepared = prepare_image(frame, run.record.trunk.image_size)
    longest = max(trajectories, key=run.windowing.count)
    trajectory = longest.between(0, max(MEMORY_TICKS, run.windowing.lead + MEMORY_STEPS))
    first = max(run.windowing.count(trajectory) - MEMORY_STEPS, 0)
    trace = Trace(trajectory, *scorer.evidence(scorer.windows(trajectory, first)))
    return Sample(
        frame[None],
        scorer.encoder.encode([prepared]),
        np.stack(trajectory.latents),
        *trajectory.motion,
        trace.surprise,
        trace.log_std,
        last_levels(scorer.readout, trace),
    )
