"""The last stage of training: what each channel keeps of the demonstrations."""

import jax
import numpy as np

from fdjax.nn.weights import Tensors
from fdjax.runs.folder import CameraModel
from fdjax.runtime.score.channels.choice import built_in, channel_classes, family_of
from fdjax.runtime.score.channels.novelty import UnfamiliarView
from fdjax.runtime.score.channels.obstruction import Obstruction
from fdjax.runtime.score.channels.protocol import Channel, Demonstrations
from fdjax.runtime.score.channels.state import fitted_state, own_state_path, read_state
from fdjax.stages.embedding import Embedding
from fdjax.stages.pose_stage import with_poses
from fdjax.stages.selection import Selection
from fdjax.storage.files import atomic

_MAX_TICKS = 12_000


def unfitted_channels(run: CameraModel) -> list[type[Channel]]:
    """Those that the run lacks, or whose code has changed. The robot's check of its cameras needs one."""
    channel_classes([*run.settings.score.channels, UnfamiliarView.name])  # Refuses a clash of names.
    kinds: list[type[Channel]] = [*run.fitted_channels, UnfamiliarView]
    states = ((kind, read_state(run.folder, kind, run.views)) for kind in kinds)
    return [kind for kind, state in states if not (state and state.serves(kind))]


def fit_channels(
    run: CameraModel, demonstrations: Demonstrations, obstruction: Tensors | None = None
) -> None:
    """A family is fitted whole, so that choosing another of its channels later changes no stored file."""
    known = dict.fromkeys([*run.fitted_channels, *built_in().values()])
    for family in dict.fromkeys(map(family_of, unfitted_channels(run))):
        kinds = [kind for kind in known if family_of(kind) == family]
        given = with_poses(run, demonstrations) if any(kind.reads_pose for kind in kinds) else demonstrations
        trained = obstruction if issubclass(kinds[0], Obstruction) else None
        state = fitted_state(kinds, given, run.views, run.windowing.lead, trained)
        with atomic(own_state_path(run.folder, kinds[0])) as partial:
            partial.write_bytes(state.to_bytes())


def demonstrations_of(embedding: Embedding, selection: Selection) -> Demonstrations:
    """The first, whose order is a shuffle, up to a number of ticks that bounds memory."""
    run, groups, ticks = embedding.run, [], 0
    for item in selection.trained:
        groups.append([jax.tree.map(np.array, embedding.trajectory(item, copy)) for copy in run.copies])
        ticks += len(item.rows)
        if ticks > _MAX_TICKS:
            break
    return Demonstrations([group[0] for group in groups], [group[1:] for group in groups], run.record.robot)
