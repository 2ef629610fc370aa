"""What the channels keep of the demonstrations, as a run and a bundle store it: a file for each family."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ...errors import UserError
from ..migrations import FORMAT_2_CHANNELS, FORMAT_2_REFERENCE, reference_part
from ..reading import check_live, explanation, fit_scales
from ..scales import Scale
from ..trace import Trace
from .choice import family_of, outside_code
from .novelty import MemoryBank, UnfamiliarView
from .protocol import Channel, Demonstrations


class ChannelState(NamedTuple):
    tensors: dict[str, np.ndarray]
    scales: dict[str, Scale]
    """Of the family's channels that are scaled on the training demonstrations, by name."""
    revisions: dict[str, int]
    """Of the channels that it was fitted for."""
    code: str = ""
    """The digest of an outside channel's code, as it was then."""

    def to_bytes(self) -> bytes:
        tensors = {name: np.asarray(tensor, order="C") for name, tensor in self.tensors.items()}
        about = {"scales": self.scales, "revisions": self.revisions, "code": self.code}
        return save(tensors, {"channels": json.dumps(about, sort_keys=True)})

    def serves(self, kind: type[Channel]) -> bool:
        return self.revisions.get(kind.name) == kind.revision and self.code == outside_code(kind)


def fitted_state(
    kinds: Sequence[type[Channel]],
    demonstrations: Demonstrations,
    views: Sequence[str],
    lead: int,
    trained: Mapping[str, np.ndarray] | None = None,
) -> ChannelState:
    """Of one family's channels. The first `lead` ticks get no score. `trained` tensors replace `fit`."""
    tensors = {name: np.asarray(tensor) for name, tensor in (trained or kinds[0].fit(demonstrations)).items()}
    if odd := [name for name, tensor in tensors.items() if tensor.dtype.kind not in "biuf"]:
        raise UserError(f"The channel {kinds[0].name!r} gave {odd[0]!r}, which is no array of numbers.")
    nothing = np.zeros((0, len(views), *demonstrations.trajectories[0].latents[0].shape[1:3]))
    traces = [
        Trace(trajectory, nothing, demonstrations.robot, len(trajectory.states) - lead, {}, pose, 0, index)
        for index, (trajectory, pose) in enumerate(
            zip_longest(demonstrations.trajectories, demonstrations.poses)
        )
    ]
    scales: dict[str, Scale] = {}
    for kind in kinds:
        if kind.scaled_on == "training":
            scales |= fit_scales(kind(tensors), traces, views)
        elif outside_code(kind):
            _try_out(kind(tensors), traces[0], views)
    return ChannelState(tensors, scales, {kind.name: kind.revision for kind in kinds}, outside_code(kinds[0]))


def _try_out(channel: Channel, trace: Trace, views: Sequence[str]) -> None:
    """On a made-up surprise, so that a mistake shows before the run takes the channel on."""
    surprise = np.random.default_rng(0).exponential(size=(trace.steps, *trace.surprise.shape[1:]))
    trace = trace._replace(surprise=surprise, demonstration=None)
    fit_scales(channel, [trace], views)
    check_live(channel, trace, views)
    explanation(channel, trace, views)


def own_state_path(folder: Path, kind: type[Channel]) -> Path:
    return folder / "channels" / f"{family_of(kind)}.safetensors"


def state_path(folder: Path, kind: type[Channel]) -> Path:
    """The family's own file, or the one that an earlier format had for all."""
    own, shared = own_state_path(folder, kind), folder / FORMAT_2_REFERENCE
    earlier = kind.name in FORMAT_2_CHANNELS and not outside_code(kind) and shared.is_file()
    return shared if earlier and not own.is_file() else own


def read_state(folder: Path, kind: type[Channel], views: Sequence[str]) -> ChannelState | None:
    """None if the channel's family was never fitted."""
    path = state_path(folder, kind)
    if not path.is_file():
        return None
    try:
        with safe_open(path, framework="numpy") as file:
            if path.name == FORMAT_2_REFERENCE:
                return ChannelState(*reference_part(file, family_of(kind), views))
            about = json.loads(file.metadata()["channels"])
            tensors = {name: file.get_tensor(name) for name in list(file.keys())}
        scales = {name: Scale(*scale) for name, scale in about["scales"].items()}
        return ChannelState(tensors, scales, about["revisions"], about["code"])
    except (OSError, SafetensorError, KeyError, TypeError, ValueError):
        raise UserError(f"{path} is missing or damaged. Restore it from a good copy.") from None


def load_channels(
    folder: Path, kinds: Sequence[type[Channel]], views: Sequence[str]
) -> tuple[list[Channel], dict[str, Scale]]:
    """With the scales that training gave."""
    states: dict[str, ChannelState | None] = {}
    channels: list[Channel] = []
    scales: dict[str, Scale] = {}
    for kind in kinds:
        if family_of(kind) not in states:
            states[family_of(kind)] = read_state(folder, kind, views)
        if (state := states[family_of(kind)]) is None or not state.serves(kind):
            raise unfitted(folder, kind)
        channels.append(kind(state.tensors))
        scales |= state.scales
    return channels, scales


def unfitted(folder: Path, kind: type[Channel]) -> UserError:
    return UserError(
        f"{folder} has not fitted the channel {kind.name!r}, or fitted it with other code. Run the run's "
        "`fdjax train` command again with these --score.channels: it fits only what is missing. A bundle "
        "needs the channel's file as it was at the export."
    )


def memory_bank(folder: Path, views: Sequence[str]) -> MemoryBank:
    """Every run has it, whatever its channels: the robot checks its cameras against it."""
    (channel,), _ = load_channels(folder, [UnfamiliarView], views)
    assert isinstance(channel, UnfamiliarView)
    return channel.bank
