"""The last good train state, written by Orbax in the background."""

import io
import itertools
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
import orbax.checkpoint as ocp

from fdjax.training import hosts
from fdjax.training.sharding import collected

Tree = TypeVar("Tree")

_opened = itertools.count()


class Checkpoints:
    """Hosts that share the folder each write their part. Otherwise the leader writes and reads for all.

    A checkpoint does not depend on the devices or hosts that wrote it.
    """

    def __init__(self, folder: Path) -> None:
        self._shared = hosts.share_folder(folder)
        self._manager: Any = None
        name = f"checkpoints{next(_opened)}"
        if self._shared or hosts.leading():
            folder.mkdir(parents=True, exist_ok=True)
            # Once the writers are named, Orbax keeps them in step by messages, and not by collectives
            # that its threads could run between those of the training step.
            writers = set(range(hosts.count() if self._shared else 1))
            options = ocp.CheckpointManagerOptions(
                max_to_keep=1,
                create=False,
                cleanup_tmp_directories=True,
                multiprocessing_options=ocp.options.MultiprocessingOptions(
                    active_processes=writers, barrier_sync_key_prefix=name
                ),
            )
            self._manager = ocp.CheckpointManager(folder.resolve(), options=options)
        self.step: int = hosts.gather(self._manager and self._manager.latest_step())[0] or 0
        """Of the newest checkpoint; 0 if there is none."""

    def resume(self, start: Tree) -> Tree:
        """What is stored, whole and on the host as `start` is; `start` itself if nothing is."""
        if not self.step:
            return start
        leaves, tree = jax.tree.flatten(start)
        if self._manager:
            leaves = self._manager.restore(self.step, args=ocp.args.StandardRestore(leaves))
        return jax.tree.unflatten(tree, leaves if self._shared else _from_leader(leaves))

    def save(self, step: int, state: Any) -> None:
        leaves = jax.tree.leaves(state if self._shared else collected(state))
        if self._manager:
            self._manager.save(step, args=ocp.args.StandardSave(leaves), force=True)
        self.step = step

    def close(self) -> None:
        """Returns once the last save is whole."""
        if self._manager:
            self._manager.close()


def _from_leader(leaves: list[np.ndarray]) -> list[np.ndarray]:
    packed = io.BytesIO()
    np.savez(packed, *leaves)
    return list(np.load(io.BytesIO(hosts.broadcast(packed.getvalue()))).values())
