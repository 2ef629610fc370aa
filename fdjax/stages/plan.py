"""All that training decides before it starts. It writes no run and uses no device."""

from collections.abc import Sequence
from typing import NamedTuple

from fdjax.config.detector import PROBES
from fdjax.config.loading import override
from fdjax.config.settings import Settings
from fdjax.data.collection import gather
from fdjax.data.dataset import DatasetLike
from fdjax.data.selection import Episodes
from fdjax.detectors.choice import detector_class, with_options
from fdjax.detectors.protocol import WindowShape
from fdjax.encoders.choice import feature_shape, pretrained_trunk, trunk_class
from fdjax.encoders.trunk import TrunkConfig
from fdjax.errors import UserError
from fdjax.nn.weights import Tensors
from fdjax.runs.folder import CameraModel
from fdjax.runs.record import CameraRecord, outside_code_of, package_versions
from fdjax.runs.tensor_files import read_tensors
from fdjax.runtime.score.channels.choice import DEFAULT, channel_classes, expanded
from fdjax.runtime.score.migrations import FORMAT_2_CHANNELS
from fdjax.stages.adaptation import ancestry
from fdjax.stages.rigs import many_rigs, one_rig
from fdjax.stages.selection import Selection


class Plan(NamedTuple):
    record: CameraRecord
    selection: Selection
    given: dict[str, Tensors]
    """The networks that are not trained: the trunk, if there is one, and a parent run's VAE."""


def with_parts(settings: Settings) -> Settings:
    """With the detector's own settings and the channels spelled out. Refuses parts that do not fit."""
    settings = with_options(override(settings, {"score.channels": expanded(settings.score.channels)}))
    own_choice = set(settings.score.channels) not in (set(expanded([DEFAULT])), set(FORMAT_2_CHANNELS))
    if settings.detector in PROBES or not detector_class(settings).uses_channels:
        if own_choice:
            raise UserError(
                f"The detector {settings.detector} has no channels. Drop --score.channels, or set "
                "uses_channels = True in a detector of your own."
            )
    else:
        channel_classes(settings.score.channels)
    if not settings.data.features:
        trunk_class(settings.trunk)
    return settings


def plan_run(
    datasets: Sequence[DatasetLike], settings: Settings, episodes: Episodes, parent: CameraModel | None = None
) -> Plan:
    found = gather(datasets, episodes, settings.data)
    if not settings.data.features:
        settings = override(settings, {"data.cameras": found.views})
    trunk, given = _given(settings, parent)
    selection, seen = Selection.of(found.groups, settings, found.left_out), parent.seen if parent else ()
    if settings.data.rigs == "many" or (settings.data.rigs == "auto" and found.nested):
        robot, rigs, selection = many_rigs(selection, settings)
        selection = selection.split(seen)
    else:
        selection = selection.split(seen)
        robot, rigs = one_rig(selection, found.groups, settings), {}
    if trunk is None:
        rows, columns, features = next(selection.trained[0].episode.features(found.views[0], [0])).shape
    else:
        rows, columns, features = feature_shape(settings.trunk, trunk, given["trunk"])
    window = WindowShape(
        cameras=len(found.views),
        rows=rows,
        columns=columns,
        channels=settings.vae.channels,
        action_features=settings.data.substeps * len(robot.anchors),
        history=settings.model.history,
        horizon=settings.model.horizon,
    )
    opened = (group[0].dataset for group in found.groups)
    record = CameraRecord(
        versions=package_versions(),
        settings=settings,
        robot=robot,
        trunk=trunk,
        features=features,
        window=window,
        inputs=selection.inputs,
        rigs=rigs,
        rate_is_guessed=any(not (each.reader.states_fps or each.settings.fps) for each in opened),
        code=outside_code_of(settings),
        **selection.as_recorded(),
    )
    if parent:
        record = record.model_copy(update={"ancestry": ancestry(parent, record)})
    return Plan(record, selection, given)


def _given(settings: Settings, parent: CameraModel | None) -> tuple[TrunkConfig | None, dict[str, Tensors]]:
    given = {"vae": read_tensors(parent.tensor_file("vae"))} if parent else {}
    if settings.data.features:
        return None, given
    if parent:
        return parent.record.trunk, given | {"trunk": read_tensors(parent.tensor_file("trunk"))}
    config, weights = pretrained_trunk(settings.trunk)
    return config, {"trunk": weights}
