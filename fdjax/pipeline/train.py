"""`train`: from successful episodes to a run."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path

from fdjax.config.loading import Overrides, load_settings, override
from fdjax.config.settings import Settings
from fdjax.data.episodes import Dataset, Episode
from fdjax.data.robot import describe_robot
from fdjax.data.selection import Episodes, default_camera, short_name
from fdjax.errors import UserError
from fdjax.models.dinov2 import TrunkShape
from fdjax.models.layouts import WindowShape
from fdjax.models.weights import tensors_of
from fdjax.pipeline.detector_stage import DetectorStage
from fdjax.pipeline.encoder import Encoder
from fdjax.pipeline.held_out import store_held_out
from fdjax.pipeline.run import (
    Record,
    Run,
    check_usable,
    claimed,
    open_run,
    package_versions,
    read_record,
    write_record,
)
from fdjax.pipeline.selection import Selection
from fdjax.pipeline.tensor_files import pretrained_trunk, write_tensors
from fdjax.pipeline.vae_stage import VaeStage
from fdjax.training.devices import data_mesh, default_precision, default_preset
from fdjax.training.loop import check_batch

_log = logging.getLogger(__name__)


def train(
    datasets: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    config: str | Path | None = None,
    episodes: Episodes = None,
    overrides: Overrides | None = None,
) -> Run:
    """Train a detector into the folder `out`, or resume the same run there.

    `config` is a preset or a YAML file, and `episodes` applies to each dataset.
    """
    folder = Path(out)
    check_usable(folder)
    settings = _resolved(config, overrides, read_record(folder))
    roots = [datasets] if isinstance(datasets, str | Path) else datasets
    if not roots:
        raise UserError("Give at least one dataset to train on.")
    groups = [Dataset(root, settings.data).episodes(episodes) for root in roots]
    settings = _with_views(settings, [group[0].dataset for group in groups])
    selection = Selection([episode for group in groups for episode in group], settings)
    trunk, weights = (None, {}) if settings.data.features else pretrained_trunk(settings.trunk)
    record = _describe(settings, selection, trunk, groups)
    with claimed(folder, record) as run:
        if run.finished:
            _log.info("%s is already trained.", folder)
            return run
        _log.info(
            "Watching %s with the %s preset, in %s.",
            " and ".join(run.views),
            settings.preset,
            settings.compute.precision,
        )
        _log.info("Actions: %s. --data.action_kind overrides this.", run.record.robot.describe_actions())
        _log.info(
            "Training on %d episodes and holding out %d.", len(selection.trained), len(selection.held_out)
        )
        if weights and not run.tensor_file("trunk").is_file():
            write_tensors(run.tensor_file("trunk"), weights)
        del weights
        encoder = Encoder(run)
        VaeStage(encoder, selection).run()
        write_record(folder, run.record.model_copy(update=selection.as_recorded()))
        stage = DetectorStage(encoder, selection)
        detector = stage.run()
        store_held_out(run, [stage.clip(item, copy) for item in selection.held_out for copy in run.copies])
        write_tensors(run.tensor_file("reference"), stage.reference().tensors())
        write_tensors(run.tensor_file("detector"), tensors_of(detector))
        shutil.rmtree(folder / "checkpoints", ignore_errors=True)
    return open_run(folder)


def _resolved(config: str | Path | None, overrides: Overrides | None, stored: Record | None) -> Settings:
    """A run keeps the preset and the precision that it started with, whatever machine resumes it."""
    preset = stored.settings.preset if stored else default_preset()
    settings = load_settings(config or preset, overrides, preset)
    if settings.compute.precision == "auto":
        precision = stored.settings.compute.precision if stored else default_precision()
        settings = override(settings, {"compute.precision": precision})
    check_batch(settings.vae_train, "vae_train", data_mesh())
    check_batch(settings.train, "train", data_mesh())
    return settings


def _with_views(settings: Settings, datasets: Sequence[Dataset]) -> Settings:
    views = settings.data.features or settings.data.cameras or (default_camera(datasets[0].cameras),)
    for dataset in datasets:
        keys = [dataset.view_key(view) for view in views]
        if len(set(keys)) < len(keys):
            raise UserError(f"{', '.join(views)} names one view twice. Name each once.")
    return (
        settings
        if settings.data.features
        else override(settings, {"data.cameras": list(map(short_name, views))})
    )


def _describe(
    settings: Settings, selection: Selection, trunk: TrunkShape | None, groups: Sequence[Sequence[Episode]]
) -> Record:
    first = selection.trained[0]
    robot = describe_robot(
        [item.episode for item in selection.trained], settings.data, settings.model.horizon
    )
    for group in groups:
        robot.check(group)
    if trunk is None:
        rows, columns, features = next(first.episode.features(settings.data.features[0], [0])).shape
    else:
        rows, columns, features = trunk.grid, trunk.grid, trunk.width * len(trunk.blocks)
    window = WindowShape(
        cameras=len(first.footage),
        rows=rows,
        columns=columns,
        channels=settings.vae.channels,
        action_features=settings.data.substeps * len(robot.anchors),
    )
    return Record(
        versions=package_versions(),
        settings=settings,
        robot=robot,
        trunk=trunk,
        features=features,
        window=window,
        inputs=selection.inputs,
        **selection.as_recorded(),
    )
