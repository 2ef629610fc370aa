"""Every demonstration's latents and joints, in the cache and out of it."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from fdjax.cache_folder import cache_root
from fdjax.data.cache import ArrayCache
from fdjax.data.clips import Clip, Motion, read_motion
from fdjax.data.rigs import normalised
from fdjax.errors import EpisodeError
from fdjax.files import digest
from fdjax.pipeline.encoder import Encoder, Footage
from fdjax.pipeline.selection import Selection
from fdjax.pipeline.sharing import pieces, share_out
from fdjax.pipeline.survey import Demonstration
from fdjax.training import hosts, preemption

_EPISODES_PER_JOB = 8


class Embedding:
    def __init__(self, encoder: Encoder, selection: Selection) -> None:
        self.encoder, self.selection, self.run = encoder, selection, encoder.run
        self._motions = ArrayCache(cache_root() / "motion")

    def footage(self, item: Demonstration) -> Iterator[Footage]:
        return (footage.relit(copy) for copy in self.run.copies for footage in item.footage)

    def complete(self, sample: ArrayCache | None = None) -> None:
        """`sample` holds the trunk's features of some footage, which need not be computed again."""
        items = [*self.selection.trained, *self.selection.held_out]
        self.each(items, self._is_stored, partial(self._store, sample), self.encoder.key, "Embedding")
        kept = [*self.selection.trained, *self.selection.held_out]
        self.encoder.cache.prefetch(self.encoder.key(part) for item in kept for part in self.footage(item))
        self._motions.prefetch(map(self._motion_key, kept))

    def each(
        self,
        items: Sequence[Demonstration],
        done: Callable[[Demonstration], bool],
        work: Callable[[Demonstration], object],
        name: Callable[[Footage], str],
        title: str,
    ) -> None:
        """Do `work` where it is not `done`, along with other processes that give it the same `name`.

        Episodes that turn out to be broken leave the selection.
        """

        def job(piece: Sequence[Demonstration]) -> None:
            for item in piece:
                preemption.check()
                try:
                    work(item)
                except EpisodeError as error:
                    self.selection.drop_broken(item, error)

        waiting = (piece for piece in pieces(items, _EPISODES_PER_JOB) if not all(map(done, piece)))
        share_out(self.encoder.cache, {name(piece[0].footage[0]): piece for piece in waiting}, job, title)
        left_out = sorted(f"{item.dataset} {item.episode_index}" for item in self.selection.left_out)
        hosts.barrier(f"the same usable episodes ({digest(left_out)})")

    def clip(self, item: Demonstration, copy: int) -> Clip:
        """Memory-mapped, so that memory does not grow with the dataset."""
        record = self.run.record
        motion = Motion.unpacked(self._motions.read(self._motion_key(item)), record.robot)
        if record.rigs:
            motion = normalised(motion, record.rigs[item.episode.dataset.name], record.robot)
        keys = (self.encoder.key(footage.relit(copy)) for footage in item.footage)
        return Clip(tuple(map(self.encoder.cache.read, keys)), motion)

    def _is_stored(self, item: Demonstration) -> bool:
        keys = map(self.encoder.key, self.footage(item))
        return self._motion_key(item) in self._motions and all(key in self.encoder.cache for key in keys)

    def _store(self, sample: ArrayCache | None, item: Demonstration) -> None:
        for footage in self.footage(item):
            known = sample.read(footage.key) if sample and footage.key in sample else None
            self.encoder.latents(footage, known)
        if (key := self._motion_key(item)) not in self._motions:
            motion = read_motion(item.episode, item.rows, self.run.record.robot)
            self._motions.write(key, [motion.packed()], len(item.rows))

    def _motion_key(self, item: Demonstration) -> str:
        anchors, substeps = self.run.record.robot.anchors, self.run.settings.data.substeps
        return digest(item.fingerprint, item.footage[0].key, anchors, substeps)
