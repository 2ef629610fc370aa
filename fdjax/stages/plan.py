"""All that training decides before it starts. It writes no run and uses no device."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fdjax.config.loading import override
from fdjax.config.settings import Settings
from fdjax.data.collection import gather
from fdjax.data.selection import Episodes
from fdjax.detectors.world_model.layouts import WindowShape
from fdjax.encoders.dinov2 import TrunkShape
from fdjax.nn.weights import Tensors
from fdjax.runs.folder import Record, Run, package_versions
from fdjax.runs.tensor_files import pretrained_trunk, read_tensors
from fdjax.stages.adaptation import ancestry
from fdjax.stages.rigs import many_rigs, one_rig
from fdjax.stages.selection import Selection


class Plan(NamedTuple):
    record: Record
    selection: Selection
    given: dict[str, Tensors]
    """The networks that are not trained: the trunk, if there is one, and a parent run's VAE."""


def plan_run(
    datasets: Sequence[str | Path], settings: Settings, episodes: Episodes, parent: Run | None = None
) -> Plan:
    found = gather(datasets, episodes, settings.data)
    if not settings.data.features:
        settings = override(settings, {"data.cameras": found.views})
    trunk, given = _given(settings, parent)
    selection, seen = Selection(found.groups, settings, found.left_out), parent.seen if parent else ()
    if settings.data.rigs == "many" or (settings.data.rigs == "auto" and found.nested):
        robot, rigs = many_rigs(selection, settings)
        selection.split(seen)
    else:
        selection.split(seen)
        robot, rigs = one_rig(selection, found.groups, settings), {}
    if trunk is None:
        rows, columns, features = next(selection.trained[0].episode.features(found.views[0], [0])).shape
    else:
        rows, columns, features = trunk.grid, trunk.grid, trunk.width * len(trunk.blocks)
    window = WindowShape(
        cameras=len(found.views),
        rows=rows,
        columns=columns,
        channels=settings.vae.channels,
        action_features=settings.data.substeps * len(robot.anchors),
    )
    record = Record(
        versions=package_versions(),
        settings=settings,
        robot=robot,
        trunk=trunk,
        features=features,
        window=window,
        inputs=selection.inputs,
        rigs=rigs,
        **selection.as_recorded(),
    )
    if parent:
        record = record.model_copy(update={"ancestry": ancestry(parent, record)})
    return Plan(record, selection, given)


def _given(settings: Settings, parent: Run | None) -> tuple[TrunkShape | None, dict[str, Tensors]]:
    given = {"vae": read_tensors(parent.tensor_file("vae"))} if parent else {}
    if settings.data.features:
        return None, given
    if parent:
        return parent.record.trunk, given | {"trunk": read_tensors(parent.tensor_file("trunk"))}
    shape, weights = pretrained_trunk(settings.trunk)
    return shape, {"trunk": weights}
