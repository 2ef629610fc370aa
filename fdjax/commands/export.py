"""`export`: a run as a bundle for the robot."""

import logging
from dataclasses import dataclass, replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from fdjax.commands.calibrate import fit_calibration
from fdjax.commands.coverage import Coverage
from fdjax.config.loading import Overrides, override
from fdjax.data.dataset import DatasetLike
from fdjax.data.episodes import Episode
from fdjax.errors import EpisodeError, UserError
from fdjax.export.folder import check_replaceable
from fdjax.export.parts import camera_parts, check_torch_models
from fdjax.nn.weights import Tensors
from fdjax.runs.calibration import (
    CalibrationRecord,
    check_no_other,
    conditions_digest,
    find_calibration,
    made_with,
    store_calibration,
)
from fdjax.runs.folder import RunFolder, RunLike
from fdjax.runtime.bundle.folder import RECORDS
from fdjax.runtime.bundle.manifest import Manifest
from fdjax.runtime.plugins import Plugins
from fdjax.runtime.records.thresholds import calibration_file, calibration_files
from fdjax.runtime.score.calibration import Calibration
from fdjax.runtime.score.members import member_path
from fdjax.runtime.score.readout import REVISION
from fdjax.scoring.provisional import provisional_height
from fdjax.scoring.scorer import Scorer
from fdjax.storage.bucket import local_output

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Exported:
    folder: Path
    calibration: Calibration | None
    """The run's. Without one the bundle guards with a provisional threshold."""
    calibrated_on_robot: bool
    """Whether the folder holds a threshold made on the robot for this detector. It comes before the run's."""
    parity: float | None
    """The largest relative difference between PyTorch and JAX on the bundle's sample.

    None for a probe alone, which the robot scores with the very code of `fdjax score`.
    """
    coverage: Coverage | None = None
    """What the run's threshold caught of injected faults when it was made."""
    provisional: float | None = None
    """The threshold from the demonstrations, with no bound. Without either, the bundle only logs."""


def export_bundle(
    run: RunLike,
    out: str | Path,
    *,
    dataset: DatasetLike | None = None,
    overrides: Overrides | None = None,
    plugins: Plugins = (),
) -> Exported:
    """Write the bundle `out`, or replace one there and keep what the robot wrote into it.

    A threshold made in bfloat16 is made again in float32. `dataset` has its episodes, if they moved.
    """
    opened, folder = RunFolder.open(run, overrides, plugins), local_output(out).resolve()
    if opened.camera_model:
        check_torch_models(opened.camera_model)
    rate = _rate(opened)
    if find_spec("torch") is None:
        raise UserError("Exporting needs PyTorch. In fdjax's folder, run: pip install '.[export]'")
    from fdjax.export.writer import write_bundle

    check_replaceable(folder)
    exact = replace(opened, settings=override(opened.settings, {"compute.precision": "float32"}))
    scorer = Scorer(exact)
    stored = _float32_calibration(opened, scorer, dataset)
    spec, parts = None, dict[str, Tensors]()
    files = {member_path(Path(), name): path for name, path in scorer.ensemble.files.items()}
    if scorer.camera:
        spec, parts, states = camera_parts(scorer.camera)
        files |= states
        rigs, asked = scorer.camera.run.record.rigs, opened.settings.data.rig
        spec = replace(spec, rig=rigs.get((stored and stored.rig if asked == "auto" else asked) or ""))
    manifest = Manifest(
        version=version("fdjax"),
        detector=conditions_digest(scorer.made_with),
        readout_revision=REVISION,
        rate=rate,
        camera_model=spec,
        members=tuple(scorer.ensemble.files),
        votes=dict(scorer.ensemble.votes),
        calibration=stored.calibration if stored else None,
        files={},
        provisional=None if stored else provisional_height(scorer),
    )
    parity = write_bundle(folder, manifest, parts, files)
    on_robot = calibration_file(folder / RECORDS, manifest.detector).is_file()
    if not on_robot and calibration_files(folder / RECORDS):
        _log.warning("The threshold made on the robot is kept, but is for another detector and is not used.")
    coverage = Coverage(stored.caught, stored.blind) if stored and stored.caught else None
    return Exported(folder, manifest.calibration, on_robot, parity, coverage, manifest.provisional)


def _rate(run: RunFolder) -> float:
    """At a guessed rate, the robot would see the demonstrated motion too fast or too slow."""
    if not (run.camera_model and run.camera_model.record.rate_is_guessed):
        return run.settings.data.rate
    if run.settings.data.fps is None:
        raise UserError(f"{run} was trained on a dataset that states no frame rate. Give it as --data.fps.")
    return run.settings.data.fps


def _float32_calibration(
    run: RunFolder, scorer: Scorer, dataset: DatasetLike | None
) -> CalibrationRecord | None:
    """That of `run`'s own settings, in the precision of `scorer`."""
    own, exact = find_calibration(run, made_with(run)), find_calibration(run, scorer.made_with)
    if own is None and exact is None:
        check_no_other(run, scorer.made_with)
    if own is None or (exact is not None and _recipe(exact) == _recipe(own)):
        return exact
    _log.info("The threshold was made in bfloat16. Making it again in float32, from the same episodes.")
    episodes, rule = _episodes(scorer, own, dataset), own.calibration
    remade = fit_calibration(
        scorer, episodes, rule.alpha, rule.band, rule.per_task, allow_blind=True, allow_mismatch=True
    )[0]
    if exact is None:
        store_calibration(run, remade)
    else:
        _log.warning(
            "The run keeps a float32 threshold from other episodes or another alpha, which the bundle does "
            "not get. To export that one, add --compute.precision float32."
        )
    return remade


def _recipe(record: CalibrationRecord) -> object:
    calibration, fingerprints = record.calibration, [item.fingerprint for item in record.episodes]
    return calibration.alpha, calibration.band, calibration.per_task, fingerprints


def _episodes(scorer: Scorer, record: CalibrationRecord, dataset: DatasetLike | None) -> dict[str, Episode]:
    """Those of `record` in its order, known by their fingerprints."""
    root = record.source if dataset is None else dataset
    advice = (
        "The threshold was made in bfloat16, and must be made again in float32. Give --dataset the dataset "
        f"{record.episodes[0].dataset}, which the run was calibrated on."
    )
    if dataset is None and not (record.source and ("://" in record.source or Path(record.source).is_dir())):
        raise UserError(f"The calibration episodes are not at {root or 'a known place'}. {advice}")
    found: dict[str, Episode] = {}
    for episode in scorer.select(root, None):
        try:
            found.setdefault(episode.fingerprint(scorer.run.views), episode)
        except EpisodeError:
            continue
    if missing := [item.episode_index for item in record.episodes if item.fingerprint not in found]:
        raise UserError(f"{root} lacks {len(missing)} calibration episodes, such as {missing[:10]}. {advice}")
    return {item.fingerprint: found[item.fingerprint] for item in record.episodes}
