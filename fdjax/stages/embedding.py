"""Every demonstration's latents and joints, in the cache and out of it."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import cache

from fdjax.cluster import hosts, preemption
from fdjax.data.windows.trajectories import read_motion
from fdjax.errors import EpisodeError
from fdjax.runs.decoding import CameraFrames
from fdjax.runs.encoder import Encoder
from fdjax.runtime.score.trajectory import Motion, Trajectory
from fdjax.stages.selection import Selection
from fdjax.stages.sharing import pieces, share_out
from fdjax.stages.survey import Demonstration
from fdjax.storage.cache import ArrayCache
from fdjax.storage.cache_folder import cache_root
from fdjax.storage.files import digest
from fdjax.storage.threads import cores

Attempted = tuple[Demonstration, EpisodeError | None]

# A job must keep every decoding thread busy for a while.
_EPISODES_PER_CORE = 4


class Embedding:
    def __init__(self, encoder: Encoder) -> None:
        self.encoder, self.run = encoder, encoder.run
        self.motions = ArrayCache(cache_root() / "motion")
        self.sample = ArrayCache(self.run.folder / "sample")
        """The trunk's features of the frames that the VAE trains on, which need not be computed again."""
        self._joints_key = cache(self._joints_key_of)

    def camera_frames(self, item: Demonstration) -> Iterator[CameraFrames]:
        return (camera_frames.relit(copy) for copy in self.run.copies for camera_frames in item.camera_frames)

    def embed(self, selection: Selection) -> Selection:
        """Leave every episode's latents in the cache. Gives the selection without those that prove broken."""
        items = [*selection.trained, *selection.held_out]
        selection = self.each(selection, items, self._is_stored, self._store, self.encoder.key, "Embedding")
        kept = [*selection.trained, *selection.held_out]
        self.encoder.cache.prefetch(
            self.encoder.key(part) for item in kept for part in self.camera_frames(item)
        )
        self.motions.prefetch(map(self.motion_key, kept))
        shutil.rmtree(self.sample.folder, ignore_errors=True)
        return selection

    def each(
        self,
        selection: Selection,
        items: Sequence[Demonstration],
        done: Callable[[Demonstration], bool],
        work: Callable[[Sequence[Demonstration]], Iterable[Attempted]],
        name: Callable[[CameraFrames], str],
        title: str,
    ) -> Selection:
        """Do `work` where it is not `done`, along with other processes that give it the same `name`.

        Gives the `selection` without the `items` that turn out to be broken.
        """

        def job(piece: Sequence[Demonstration]) -> None:
            nonlocal selection
            for item, error in work(piece):
                preemption.check()
                if error is not None:
                    selection = selection.without_broken(item, error)

        waiting = (
            piece for piece in pieces(items, _EPISODES_PER_CORE * cores()) if not all(map(done, piece))
        )
        # Different episodes can have one video, such as that of a black camera.
        jobs = {digest(name(piece[0].camera_frames[0]), piece[0].content): piece for piece in waiting}
        share_out(self.encoder.cache, jobs, job, title)
        left_out = sorted(f"{item.dataset} {item.episode_index}" for item in selection.left_out)
        hosts.agree("the episodes that they can read", left_out)
        return selection

    def trajectory(self, item: Demonstration, copy: int) -> Trajectory:
        """Memory-mapped, so that memory does not grow with the dataset."""
        motion = Motion.unpacked(self.motions.read(self.motion_key(item)), self.run.record.robot)
        keys = (self.encoder.key(camera_frames.relit(copy)) for camera_frames in item.camera_frames)
        return Trajectory(tuple(map(self.encoder.cache.read, keys)), *motion)

    def _is_stored(self, item: Demonstration) -> bool:
        keys = map(self.encoder.key, self.camera_frames(item))
        return self.motion_key(item) in self.motions and all(key in self.encoder.cache for key in keys)

    def _store(self, items: Sequence[Demonstration]) -> Iterator[Attempted]:
        jobs = ((item, self.camera_frames(item)) for item in items)
        for item, error in self.encoder.embed(jobs, self.sample):
            yield item, error or _attempt(self._store_motion, item)

    def _store_motion(self, item: Demonstration) -> None:
        if (key := self.motion_key(item)) not in self.motions:
            motion = read_motion(item.episode, item.rows, self.run.record.joints(item.episode.dataset.name))
            self.motions.write(key, [motion.packed()], len(item.rows))

    def motion_key(self, item: Demonstration) -> str:
        joints = self._joints_key(item.episode.dataset.name)
        return digest(item.fingerprint, item.camera_frames[0].key, joints, self.run.settings.data.substeps)

    def _joints_key_of(self, dataset: str) -> str:
        """Only a map that changes the numbers depends on the statistics."""
        joints = self.run.record.joints(dataset)
        return digest(asdict(joints) if joints.rig or joints.typical.periods else joints.typical.anchors)


def _attempt(work: Callable[[Demonstration], object], item: Demonstration) -> EpisodeError | None:
    try:
        work(item)
    except EpisodeError as error:
        return error
    return None
