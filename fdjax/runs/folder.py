"""A run folder. It describes itself and needs nothing outside, so it can be moved."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from fdjax.cluster import hosts
from fdjax.cluster.devices import cpu_has_bfloat16, default_batch
from fdjax.config.compute import Precision
from fdjax.config.data import READING
from fdjax.config.loading import Overrides, differences, flatten, normalised, override
from fdjax.config.settings import Settings
from fdjax.data.marks import telling_marks
from fdjax.data.windows.trajectories import Windowing
from fdjax.detectors.choice import build_detector, detector_class, no_camera_model
from fdjax.detectors.protocol import Detector
from fdjax.detectors.world_model.pose_model import PoseModel
from fdjax.encoders.choice import trunk_class
from fdjax.encoders.trunk import Trunk
from fdjax.encoders.vae import Vae
from fdjax.errors import UserError
from fdjax.nn.layers import round_products_only
from fdjax.nn.weights import Init, restored
from fdjax.runs.lock import sole_writer
from fdjax.runs.record import (
    RECORD,
    CameraRecord,
    Record,
    outside_code_of,
    parsed_record,
    read_record,
    write_record,
)
from fdjax.runs.tensor_files import read_tensors
from fdjax.runtime.bundle.folder import POSE_MODEL
from fdjax.runtime.plugins import (
    OUTSIDE_NAME,
    Plugins,
    add_plugins,
    check_allowed,
    is_outside,
)
from fdjax.runtime.score.channels.choice import channel_classes, expanded
from fdjax.runtime.score.channels.obstruction import Obstruction
from fdjax.runtime.score.channels.protocol import Channel
from fdjax.runtime.score.pose import feature_count
from fdjax.runtime.score.trajectory import Trajectory
from fdjax.runtime.score.windows import Cut, Window, cut_at, with_latents
from fdjax.storage import mirror

_log = logging.getLogger(__name__)

_OPEN_TO_CHANGE = ("score.", "compute.", "cluster.", "progress.", *(f"data.{name}" for name in READING))


@dataclass(frozen=True, repr=False)
class RunFolder:
    """An optional camera model, and any number of members beside it."""

    folder: Path
    record: Record
    settings: Settings
    """The record's, with the overrides that it was opened with."""

    @classmethod
    def open(cls, run: "RunLike", overrides: Overrides | None = None, plugins: Plugins = ()) -> Self:
        """Open a finished run.

        Args:
            run: Its folder or its address in a bucket; or an open run, which keeps its overrides and plugins.
            overrides: Settings by dotted name. Only how it scores and reads datasets can be changed.
            plugins: The outside code that it may import: modules, `module:Name`s or .py files.
        """
        local = local_folder(run)
        if (record := read_record(local)) is None:
            raise UserError(
                f"{run} is not a run: it has no {RECORD}. Give the --out folder of `fdjax train`."
            )
        settings = override(run.settings if isinstance(run, RunFolder) else record.settings, overrides or {})
        if fixed := differences(_fixed(record.settings), _fixed(settings)):
            raise UserError(f"Training fixed this: in {run}, {fixed}. Train a new run to change it.")
        # A name that the caller typed is asked for.
        typed = [match[0] for match in OUTSIDE_NAME.finditer(str(list(normalised(overrides or {}).values())))]
        trusted = run.settings.outside_names if isinstance(run, RunFolder) else []
        check_allowed(settings.outside_names, [*add_plugins(plugins), *trusted, *typed], run)
        opened = cls(local, record, override(settings, {"score.channels": expanded(settings.score.channels)}))
        if not opened.finished:
            raise UserError(
                f"{run} has not finished training. Run its `fdjax train` command again to resume."
            )
        if edited := _edited(record, outside_code_of(settings)):
            _log.warning(
                "The code of the %s has changed since it trained %s. Train anew, unless you changed only how "
                "it scores.",
                edited,
                run,
            )
        return opened

    def __str__(self) -> str:
        return mirror.location_of(self.folder)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    @cached_property
    def camera_model(self) -> "CameraModel | None":
        """None for a probe alone."""
        record = self.record
        return CameraModel(self.folder, record, self.settings) if isinstance(record, CameraRecord) else None

    def required_camera_model(self) -> "CameraModel":
        if self.camera_model is None:
            raise no_camera_model(self.settings)
        return self.camera_model

    @property
    def views(self) -> tuple[str, ...]:
        """The cameras, or the features, that it watches."""
        return self.settings.data.cameras or self.settings.data.features

    @cached_property
    def seen(self) -> frozenset[str]:
        """The fingerprints, families and marks of what trained or scaled it, or its ancestors."""
        record = self.record
        own = (
            name for item in (*record.trained, *record.held_out) for name in (item.fingerprint, item.family)
        )
        marks = telling_marks(
            {item.fingerprint: item.marks for item in (*record.trained, *record.held_out)}.values()
        )
        return frozenset(filter(None, own)).union(marks, record.ancestry.seen if record.ancestry else ())

    @property
    def finished(self) -> bool:
        return self.tensor_file("detector").is_file()

    def tensor_file(self, part: str) -> Path:
        return self.folder / f"{part}.safetensors"

    @contextmanager
    def writing(self) -> Iterator[Self]:
        """The run, for this command alone: a new one, or the same one again with the record that it has.

        If the block finishes, a bucket gets what was written, and the checkpoints go. It raises if another
        writer took over meanwhile. The leading host's word counts, as the others may not see its disk.
        """
        hosts.agree("their settings or episodes", [self.settings.model_dump(), self.record.inputs])
        with sole_writer(self.folder) if hosts.leading() else nullcontext():
            stored = self._begun().model_dump_json().encode() if hosts.leading() else None
            yield replace(self, record=parsed_record(json.loads(hosts.broadcast(stored))))
            if hosts.leading():
                mirror.push(self.folder)
                mirror.remove(self.folder / "checkpoints")

    def _begun(self) -> Record:
        stored, record = read_record(self.folder), self.record
        if stored is None:
            write_record(self.folder, record)
            return record
        free: dict[str, Any] = {"cluster": True, "data": {"rig"}, "score": {"channels", "readout"}}
        if changed := differences(*(each.settings.model_dump(exclude=free) for each in (stored, record))):
            raise UserError(f"{self} holds a different run: there, {changed}. Give --out a new folder.")
        if stored.code != record.code:
            raise UserError(
                f"{self} was trained with other code for its {_edited(stored, record.code)}. Give --out a "
                "new folder."
            )
        if stored.inputs != record.inputs:
            raise UserError(f"{self} holds a run on other episodes. Give --out a new folder.")
        if stored.ancestry != record.ancestry:
            raise UserError(f"{self} holds a run that started from other weights. Give --out a new folder.")
        return stored


@dataclass(frozen=True, repr=False)
class CameraModel(RunFolder):
    """A run's trunk, VAE, detector, pose model and channels."""

    record: CameraRecord

    @property
    def copies(self) -> range:
        """Of each demonstration: 0 as recorded, and the relit ones. Precomputed features cannot be relit."""
        return range(1 + (0 if self.settings.data.features else self.settings.augment.relit_copies))

    @property
    def windowing(self) -> Windowing:
        return Windowing(self.settings.model, self.record.robot)

    @cached_property
    def fitted_channels(self) -> list[type[Channel]]:
        """Whatever the readout. A detector that uses no channels is spared the costly ones."""
        used, named = (
            detector_class(self.settings).uses_channels,
            channel_classes(self.settings.score.channels),
        )
        return [kind for kind in named if used or not (kind.reads_pose or kind is Obstruction)]

    @cached_property
    def channels(self) -> list[type[Channel]]:
        """Those that give the score. None where it is the plain sum of the surprise."""
        read = self.settings.score.readout in ("pooled", "channels")
        return self.fitted_channels if read and detector_class(self.settings).uses_channels else []

    @property
    def reads_pose(self) -> bool:
        return any(kind.reads_pose for kind in self.channels)

    @property
    def rest(self) -> int:
        """As in `Readout`."""
        return self.windowing.lead if self.channels and self.settings.score.readout == "pooled" else 0

    @property
    def first_scored(self) -> int:
        """The tick of an episode's first score."""
        return 1 if self.rest else self.windowing.lead

    @property
    def batch(self) -> int:
        """Frames or windows per device when embedding and scoring."""
        return self.settings.compute.batch or default_batch()

    def cuts(self, trajectory: Trajectory, size: int, first: int = 0) -> Iterator[Cut]:
        """The windows of the steps from `first` on, in batches of `size`. Their frames are its ticks."""
        model, robot, shown = self.settings.model, self.record.robot, trajectory.rested_ticks(self.rest)
        motion = trajectory._replace(latents=()).from_rest(self.rest, robot)
        starts = np.arange(first, self.windowing.count(motion))
        for at in range(0, len(starts), size):
            cut = cut_at(motion, starts[at : at + size], model.history, model.horizon, robot, self.reads_pose)
            yield cut._replace(frames=shown[cut.frames])

    def windows(self, trajectory: Trajectory) -> Window:
        """One for each step."""
        return with_latents(next(self.cuts(trajectory, len(trajectory.states))), trajectory)

    @property
    def trunk_precision(self) -> Precision:
        """On this machine."""
        compute, own = self.settings.compute, not is_outside(self.settings.trunk.kind)
        return "bfloat16" if compute.precision == "mixed" and own and cpu_has_bfloat16() else compute.dtype

    def trunk(self) -> Trunk | None:
        if self.record.trunk is None:
            return None
        kind, tensors = trunk_class(self.settings.trunk), read_tensors(self.tensor_file("trunk"))
        trunk = kind(self.record.trunk, tensors, jnp.dtype(self.trunk_precision))
        if self.trunk_precision == "bfloat16" and jax.default_backend() == "cpu":
            round_products_only(trunk)
        return trunk

    def build_vae(self, init: Init) -> Vae:
        return Vae(self.record.feature_shape, self.settings.vae, jnp.dtype(self.settings.compute.dtype), init)

    def vae(self) -> Vae:
        return restored(self.build_vae, read_tensors(self.tensor_file("vae")))

    def build_detector(self, init: Init) -> Detector:
        return build_detector(self.record.window, self.settings, init)

    def detector(self) -> Detector:
        return restored(self.build_detector, read_tensors(self.tensor_file("detector")))

    def build_pose_model(self, init: Init) -> PoseModel:
        return PoseModel(self.record.window, feature_count(self.record.robot), self.settings.pose, init)

    def pose_model(self) -> PoseModel:
        return restored(self.build_pose_model, read_tensors(self.tensor_file(POSE_MODEL)))


RunLike = str | Path | RunFolder
"""A run's folder or its address in a bucket, or an open run."""


def _edited(record: Record, code: dict[str, str]) -> str:
    return " and ".join(part for part in code if record.code.get(part) != code[part])


def _fixed(settings: Settings) -> dict[str, object]:
    values = flatten(settings.model_dump())
    return {
        name: value
        for name, value in values.items()
        if name != "data.rig" and not name.startswith(_OPEN_TO_CHANGE)
    }


def local_folder(run: RunLike) -> Path:
    """For a run in a bucket, its mirror, brought up to date."""
    return mirror.local_folder(str(run) if isinstance(run, RunFolder) else run)
