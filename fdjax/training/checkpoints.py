"""The last good train state, written by Orbax in the background."""

from pathlib import Path

import jax
import orbax.checkpoint as ocp

from fdjax.training.step import TrainState


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        options = ocp.CheckpointManagerOptions(max_to_keep=1, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(folder.resolve(), options=options)

    @property
    def step(self) -> int:
        """Of the newest checkpoint; 0 if there is none."""
        return self._manager.latest_step() or 0

    def resume(self, start: TrainState) -> TrainState:
        """The stored state, placed on the devices like `start`; `start` itself if none is stored."""
        if not self.step:
            return start
        leaves, tree = jax.tree.flatten(start)
        return jax.tree.unflatten(
            tree, self._manager.restore(self.step, args=ocp.args.StandardRestore(leaves))
        )

    def save(self, step: int, state: TrainState) -> None:
        self._manager.save(step, args=ocp.args.StandardSave(jax.tree.leaves(state)), force=True)

    def close(self) -> None:
        self._manager.close()
