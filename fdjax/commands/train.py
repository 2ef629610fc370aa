"""`train`: from successful episodes to a run."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from fdjax.cluster import hosts
from fdjax.cluster.devices import auto_precision, data_mesh, deterministic
from fdjax.cluster.job import job
from fdjax.config.detector import PROBES
from fdjax.config.loading import Overrides, flatten, load_settings, override
from fdjax.config.settings import Settings
from fdjax.config.training import Launch
from fdjax.data.dataset import DatasetLike
from fdjax.data.labels import LabelsLike
from fdjax.data.robot import describe_actions
from fdjax.data.selection import Episodes
from fdjax.detectors.protocol import Detector
from fdjax.errors import UserError
from fdjax.nn.weights import tensors_of
from fdjax.probes.training import train_probe
from fdjax.runs.encoder import Encoder
from fdjax.runs.folder import CameraModel, RunLike, local_folder
from fdjax.runs.held_out import store_held_out
from fdjax.runs.lock import check_usable
from fdjax.runs.record import Record, read_record, write_record
from fdjax.runs.tensor_files import write_tensors
from fdjax.runtime.plugins import Plugins, add_plugins, check_allowed
from fdjax.runtime.score.channels.choice import DEFAULT
from fdjax.runtime.score.channels.obstruction import Obstruction
from fdjax.scoring.run import Run
from fdjax.stages import adaptation
from fdjax.stages.channel_stage import demonstrations_of, fit_channels, unfitted_channels
from fdjax.stages.detector_stage import fit_detector
from fdjax.stages.embedding import Embedding
from fdjax.stages.obstruction_stage import fit_obstruction
from fdjax.stages.plan import plan_run, with_parts
from fdjax.stages.pose_stage import fit_pose_model, lacks_pose_model
from fdjax.stages.screening import screened
from fdjax.stages.selection import Selection
from fdjax.stages.vae_stage import fit_vae
from fdjax.storage import mirror
from fdjax.training import tracking
from fdjax.training.loop import check_batch

_log = logging.getLogger(__name__)

# The settings in which a preset differs from an earlier release's.
_KEPT = (
    *("score.channels", "score.readout", "compute.batch", "trunk.final_norm"),
    *("vae.usage_weight", "vae.layer_scale", "model.layout", "model.action_mlp"),
    *("train.steps", "train.resident_gb"),
    *(
        f"{stage}.{name}"
        for stage in ("vae_train", "train")
        for name in ("checkpoint_every", "passes", "keep_best")
    ),
)


def train(
    datasets: DatasetLike | Sequence[DatasetLike],
    out: RunLike,
    *,
    config: str | Path | None = None,
    episodes: Episodes = None,
    overrides: Overrides | None = None,
    init: RunLike | None = None,
    labels: LabelsLike | Sequence[LabelsLike] | None = None,
    launch: Launch | None = None,
    plugins: Plugins = (),
) -> Run:
    """Train a detector into the folder `out`, or resume the same run there.

    `config` is a preset or a YAML file, and `episodes` applies to each dataset. `init` is a run to adapt.
    `labels`, one file or mapping for each dataset, are for a probe. `plugins` are .py files that the settings
    name classes from, and the outside code that `init` may import.
    """
    roots = [datasets] if isinstance(datasets, DatasetLike) else datasets
    if not roots:
        raise UserError("Give at least one dataset to train on.")
    with job(launch):
        allowed, folder = add_plugins(plugins), local_folder(out)
        parent = None if init is None else adaptation.open_parent(init, allowed)
        settings = _resolved(folder, config, overrides, parent, allowed)
        tracking.check(settings.cluster)
        if settings.detector in PROBES:
            record = train_probe(roots, folder, settings, labels=labels, episodes=episodes)
        elif labels is None:
            record = _train_camera_model(roots, folder, settings, episodes, parent)
        else:
            raise UserError(
                "--labels is for a probe; the other detectors learn from successes alone. Choose the "
                "successes with --episodes, or give --detector mlp or lstm."
            )
        return Run(folder, record, record.settings)


def _train_camera_model(
    roots: Sequence[DatasetLike],
    folder: Path,
    settings: Settings,
    episodes: Episodes,
    parent: CameraModel | None,
) -> Record:
    check_batch(settings.vae_train, "vae_train", data_mesh())
    check_batch(settings.train, "train", data_mesh())
    plan = plan_run(roots, settings, episodes, parent)
    with (
        CameraModel(folder, plan.record, plan.record.settings).writing() as run,
        deterministic(settings.cluster.deterministic),
    ):
        finished, unfitted, lacks_pose, lacks_obstruction = hosts.gather(hosts.leading() and _state(run))[0]
        if finished and not (unfitted or lacks_pose):
            _log.info("%s is already trained.", run)
            return _recorded(run, None)
        _announce(run, plan.selection, finished)
        embedding = Embedding(Encoder(run))
        selection = fit_vae(embedding, plan)
        selection = embedding.embed(selection)
        selection = selection if finished else screened(embedding.encoder.decoder, selection)
        detector = None if finished else fit_detector(embedding, selection, parent)
        if lacks_pose:
            fit_pose_model(embedding, selection)
        obstruction = fit_obstruction(embedding, selection) if lacks_obstruction else None
        if hosts.leading():
            fit_channels(run, demonstrations_of(embedding, selection), obstruction)
        return _recorded(run, None) if detector is None else _finished(embedding, selection, detector)


def _state(run: CameraModel) -> tuple[bool, bool, bool, bool]:
    """Whether it is finished, and whether it lacks a channel, the pose model and the classifier."""
    unfitted = unfitted_channels(run)
    return (
        run.finished,
        bool(unfitted),
        lacks_pose_model(run),
        any(issubclass(kind, Obstruction) for kind in unfitted),
    )


def _finished(embedding: Embedding, selection: Selection, detector: Detector) -> Record:
    """The detector's file comes last, since it marks the run as finished."""
    run, record = embedding.run, _recorded(embedding.run, selection)
    if hosts.leading():
        held_out = (embedding.trajectory(item, copy) for item in selection.held_out for copy in run.copies)
        store_held_out(run, held_out)
        write_tensors(run.tensor_file("detector"), tensors_of(detector))
    return record


def _recorded(run: CameraModel, selection: Selection | None) -> Record:
    """Store the score that was asked for, and the episodes that proved usable."""
    settings = run.record.settings.model_copy(update={"score": run.settings.score})
    record = run.record.model_copy(
        update={"settings": settings} | (selection.as_recorded() if selection else {})
    )
    if record != run.record and hosts.leading():
        write_record(run.folder, record)
    return record


def _resolved(
    folder: Path,
    config: str | Path | None,
    overrides: Overrides | None,
    parent: CameraModel | None,
    plugins: Plugins,
) -> Settings:
    """A run keeps its preset and its precision, and what `_KEPT` names unless told otherwise."""
    stored = None
    if hosts.leading():
        check_usable(folder)
        stored = (record := read_record(folder)) and record.settings
    kept = stored and (
        stored.preset,
        stored.compute.precision,
        {name: flatten(stored.model_dump())[name] for name in _KEPT},
    )
    preset, precision, defaults = hosts.gather(kept or (Settings().preset, auto_precision(), {}))[0]
    if parent:
        preset, defaults = parent.settings.preset, {**adaptation.inherited(parent), **defaults}
    load = partial(load_settings, config or preset, overrides, preset)
    settings, asked = load(defaults), load(defaults | {"score.channels": DEFAULT}).outside_names
    check_allowed(settings.score.channels, [*add_plugins(plugins), *asked], mirror.location_of(folder))
    if settings.compute.precision == "auto":
        settings = override(settings, {"compute.precision": precision})
    settings = with_parts(settings)
    if parent:
        adaptation.check_settings(parent, settings)
    return settings


def _announce(run: CameraModel, selection: Selection, finished: bool) -> None:
    if finished:
        _log.info("%s is already trained. Fitting the channels that it lacks.", run)
        return
    trained, held_out = len(selection.trained), len(selection.held_out)
    settings, rigs = run.settings, run.record.rigs
    views = " and ".join(run.views)
    _log.info(
        "Watching %s with the %s preset, in %s precision.", views, settings.preset, settings.compute.precision
    )
    _log.info("Actions: %s. --data.action_kind overrides this.", describe_actions(run.record.robot))
    source = f" of {len(rigs)} rigs" if rigs else ""
    _log.info("Training on %d episodes%s and holding out %d.", trained, source, held_out)
