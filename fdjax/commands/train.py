"""`train`: from successful episodes to a run."""

import logging
from collections.abc import Sequence
from pathlib import Path

from fdjax.cluster import hosts
from fdjax.cluster.devices import data_mesh, default_precision, default_preset, deterministic
from fdjax.cluster.job import job
from fdjax.config.detector import PROBES
from fdjax.config.loading import Overrides, load_settings, override
from fdjax.config.settings import Settings
from fdjax.config.training import Launch
from fdjax.data.robot import describe_actions
from fdjax.data.selection import Episodes
from fdjax.errors import UserError
from fdjax.nn.weights import tensors_of
from fdjax.probes.training import train_probe
from fdjax.runs.encoder import Encoder
from fdjax.runs.folder import Run, check_usable, claimed, open_run, read_record, write_record
from fdjax.runs.held_out import store_held_out
from fdjax.runs.tensor_files import read_tensors, write_tensors
from fdjax.stages import adaptation
from fdjax.stages.detector_stage import DetectorStage
from fdjax.stages.embedding import Embedding
from fdjax.stages.plan import Plan, plan_run
from fdjax.stages.vae_stage import VaeStage
from fdjax.storage import mirror
from fdjax.training import tracking
from fdjax.training.loop import check_batch

_log = logging.getLogger(__name__)


def train(
    datasets: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    config: str | Path | None = None,
    episodes: Episodes = None,
    overrides: Overrides | None = None,
    init: str | Path | None = None,
    labels: str | Path | Sequence[str | Path] | None = None,
    launch: Launch | None = None,
) -> Run:
    """Train a detector into the folder `out`, or resume the same run there.

    `config` is a preset or a YAML file, and `episodes` applies to each dataset. `init` is a run to adapt.
    `labels`, a file for each dataset, are for a probe.
    """
    roots = [datasets] if isinstance(datasets, str | Path) else datasets
    if not roots:
        raise UserError("Give at least one dataset to train on.")
    with job(launch):
        folder, parent = mirror.local_folder(out), None if init is None else open_run(init)
        settings = _resolved(folder, config, overrides, parent)
        tracking.check(settings.cluster)
        if settings.detector in PROBES:
            return train_probe(roots, folder, settings, labels=labels, episodes=episodes)
        if labels is not None:
            raise UserError(
                "--labels is for a probe; the other detectors learn from successes alone. Choose the "
                "successes with --episodes, or give --detector mlp or lstm."
            )
        check_batch(settings.vae_train, "vae_train", data_mesh())
        check_batch(settings.train, "train", data_mesh())
        plan = plan_run(roots, settings, episodes, parent)
        with claimed(folder, plan.record) as run, deterministic(settings.cluster.deterministic):
            if hosts.gather(run.finished)[0]:
                _log.info("%s is already trained.", out)
            else:
                run = _trained(run, plan, parent)
            if hosts.leading():
                mirror.push(folder)
                mirror.remove(folder / "checkpoints")
        return run


def _resolved(
    folder: Path, config: str | Path | None, overrides: Overrides | None, parent: Run | None
) -> Settings:
    """A run keeps the preset and the precision that it started with, whatever machine resumes it."""
    stored = None
    if hosts.leading():
        check_usable(folder)
        stored = read_record(folder)
    kept = stored and (stored.settings.preset, stored.settings.compute.precision)
    preset, precision = hosts.gather(kept or (default_preset(), default_precision()))[0]
    if parent is None:
        settings = load_settings(config or preset, overrides, preset)
    else:
        preset = parent.settings.preset
        settings = load_settings(config or preset, overrides, preset, adaptation.inherited(parent))
        adaptation.check_settings(parent, settings)
    if settings.compute.precision == "auto":
        settings = override(settings, {"compute.precision": precision})
    return settings


def _trained(run: Run, plan: Plan, parent: Run | None) -> Run:
    selection = plan.selection
    _announce(run, len(selection.trained), len(selection.held_out))
    for part, tensors in plan.given.items():
        if hosts.leading() and not run.tensor_file(part).is_file():
            write_tensors(run.tensor_file(part), tensors)
        hosts.broadcast_file(run.tensor_file(part))
    embedding = Embedding(Encoder(run), selection)
    VaeStage(embedding).run()
    record = run.record.model_copy(update=selection.as_recorded())
    if hosts.leading():
        write_record(run.folder, record)
    stage = DetectorStage(embedding)
    detector = stage.run(read_tensors(parent.tensor_file("detector")) if parent else None)
    if hosts.leading():
        trajectories = (
            embedding.trajectory(item, copy) for item in selection.held_out for copy in run.copies
        )
        store_held_out(run, trajectories)
        write_tensors(run.tensor_file("reference"), stage.reference().tensors())
        write_tensors(run.tensor_file("detector"), tensors_of(detector))
    return Run(run.folder, record, run.settings)


def _announce(run: Run, trained: int, held_out: int) -> None:
    settings, rigs = run.settings, run.record.rigs
    views = " and ".join(run.views)
    _log.info("Watching %s with the %s preset, in %s.", views, settings.preset, settings.compute.precision)
    _log.info("Actions: %s. --data.action_kind overrides this.", describe_actions(run.record.robot))
    source = f" of {len(rigs)} rigs" if rigs else ""
    _log.info("Training on %d episodes%s and holding out %d.", trained, source, held_out)
