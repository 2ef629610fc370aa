"""The last good train state, written by Orbax in the background."""

import io
import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
import orbax.checkpoint as ocp

from fdjax.cluster import hosts
from fdjax.errors import UserError
from fdjax.storage import mirror
from fdjax.training.sharding import collected

Tree = TypeVar("Tree")

_opened = itertools.count()


class Checkpoints:
    """Hosts that share the folder each write their part. Otherwise the leader writes and reads for all.

    A checkpoint does not depend on the devices or hosts that wrote it.
    """

    def __init__(self, folder: Path, after_save: Callable[[], None] = lambda: None) -> None:
        """The leader calls `after_save` in the background, once a checkpoint is whole."""
        self._folder, self._after_save = folder, after_save
        if hosts.leading():
            mirror.pull_whole(folder)
        self._shared = hosts.share_folder(folder)
        name, writers = f"checkpoints{next(_opened)}", set(range(hosts.count() if self._shared else 1))
        self._manager = _manager(folder, writers, name) if hosts.index() in writers else None
        self._background = ThreadPoolExecutor(1, "checkpoints")
        self._finishing: Future[None] | None = None
        self.step: int = hosts.gather(self._manager and self._manager.latest_step())[0] or 0
        """Of the newest checkpoint; 0 if there is none."""

    def resume(self, start: Tree) -> Tree:
        """What is stored, whole and on the host as `start` is; `start` itself if nothing is."""
        if not self.step:
            return start
        leaves, tree = jax.tree.flatten(start)
        if self._manager:
            with self._explained("read", "Restore it, or delete that folder to train this stage anew"):
                leaves = self._manager.restore(self.step, args=ocp.args.StandardRestore(leaves))
        return jax.tree.unflatten(tree, leaves if self._shared else _from_leader(leaves))

    def save(self, step: int, state: Any) -> None:
        leaves = jax.tree.leaves(state if self._shared else collected(state))
        if self._manager:
            with self._writing():
                self._wait()
                self._manager.save(step, args=ocp.args.StandardSave(leaves), force=True)
            self._finishing = self._background.submit(self._finish, self._manager)
        self.step = step

    def close(self) -> None:
        """Returns once the last save is whole, and in the bucket if the run is in one."""
        with self._background, self._writing():
            self._wait()
            if self._manager:
                self._manager.close()

    def _finish(self, manager: ocp.CheckpointManager) -> None:
        manager.wait_until_finished()
        if hosts.leading():
            mirror.push_whole(self._folder)
            self._after_save()

    def _wait(self) -> None:
        finishing, self._finishing = self._finishing, None
        if finishing:
            finishing.result()

    def _writing(self) -> AbstractContextManager[None]:
        return self._explained(
            "write", "Check the free space and the permissions, then run the command again"
        )

    @contextmanager
    def _explained(self, verb: str, fix: str) -> Iterator[None]:
        # TensorStore reports a disk's troubles as ValueError.
        try:
            yield
        except (OSError, ValueError) as error:
            cause = str(error).partition("\n")[0].partition(" [")[0]
            where = mirror.location_of(self._folder)
            raise UserError(f"Cannot {verb} the checkpoint in {where} ({cause}). {fix}.") from None


def _manager(folder: Path, writers: set[int], name: str) -> ocp.CheckpointManager:
    folder.mkdir(parents=True, exist_ok=True)
    # Once the writers are named, Orbax keeps them in step by messages, and not by collectives that its
    # threads could run between those of the training step.
    among = ocp.options.MultiprocessingOptions(active_processes=writers, barrier_sync_key_prefix=name)
    options = ocp.CheckpointManagerOptions(
        max_to_keep=1,
        create=False,
        cleanup_tmp_directories=True,
        # A kill can leave the checkpoint before the last half deleted, so only names are read.
        lightweight_initialize=True,
        multiprocessing_options=among,
    )
    return ocp.CheckpointManager(folder.resolve(), options=options)


def _from_leader(leaves: list[np.ndarray]) -> list[np.ndarray]:
    packed = io.BytesIO()
    np.savez(packed, *leaves)
    return list(np.load(io.BytesIO(hosts.broadcast(packed.getvalue()))).values())
