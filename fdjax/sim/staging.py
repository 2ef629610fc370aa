"""Episodes that end as they are meant to, found by drawing until one does."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fdjax.data.formats.video import Image
from fdjax.data.labels import Label
from fdjax.data.writing.lerobot import DatasetWriter
from fdjax.errors import UserError
from fdjax.progress_bar import track
from fdjax.sim.attempt import EPISODE_SECONDS, Attempt, NewController
from fdjax.sim.choices import Camera
from fdjax.sim.faults.fault import EARLIEST, Fault, Hooks
from fdjax.sim.recording import CAMERA_PREFIX
from fdjax.sim.rollout import Rollout
from fdjax.sim.scene import Scene
from fdjax.sim.suites import Order, demonstrator, deployed_policy, plan

_MAX_DRAWS = 400


@dataclass(frozen=True)
class StagedEpisode:
    attempt: Attempt
    hooks: Hooks
    rollout: Rollout
    label: Label

    def pictures(self, camera: Camera) -> Iterator[Image]:
        """To be read before the scene is used again."""
        return (
            self.attempt.picture(self.rollout.states, self.hooks, k, camera)
            for k in range(self.attempt.frames)
        )


def record(writer: DatasetWriter, order: Order) -> None:
    """Add the episodes of a suite with staged faults."""
    deployed = order.suite == "deployment"
    controller = deployed_policy if deployed and order.split != "demos" else demonstrator
    with Scene(order.task, fps=order.fps, size=order.size, messy=deployed) as scene:
        for mode, seed in track(plan(order), f"Simulating {order.task}"):
            episode = stage(scene, controller, seed, mode, subtle=deployed)
            writer.add(
                task=scene.props.instruction,
                states=np.array([state.joints for state in episode.rollout.states]),
                actions=np.array(episode.rollout.actions),
                videos={CAMERA_PREFIX + camera: episode.pictures(camera) for camera in order.cameras},
                label=episode.label,
            )


def stage(
    scene: Scene,
    new_controller: NewController,
    seed: np.random.SeedSequence,
    mode: type[Fault] | None = None,
    subtle: bool = False,
) -> StagedEpisode:
    """A success or, given a `mode`, an episode that fails with that fault and succeeds without it."""
    # The length is drawn first and kept through every redraw, so it cannot depend on the outcome.
    frames = round(np.random.default_rng(seed).uniform(*EPISODE_SECONDS) * scene.fps)
    margin = EARLIEST * scene.fps
    for draw in range(_MAX_DRAWS):
        take_seed, fault_seed = np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, draw)).spawn(
            2
        )
        attempt = Attempt(scene, new_controller, frames, take_seed)
        rehearsal = attempt.play(Hooks())
        if not rehearsal.success or not rehearsal.held_times():
            continue
        if mode is None:
            return StagedEpisode(attempt, Hooks(), rehearsal, Label(success=True))
        fault = mode(scene, rehearsal, np.random.default_rng(fault_seed), subtle)
        rollout = attempt.play(fault)
        onset = None if rollout.success else attempt.onset(fault, rollout)
        if onset is not None and margin <= onset < frames - margin:
            return StagedEpisode(attempt, fault, rollout, Label(False, onset, fault.category, fault.mode))
    wanted = f"failure by {mode.mode}" if mode else "success"
    raise UserError(
        f"{_MAX_DRAWS} draws gave no {wanted}. Use a higher frame rate, or a more reliable controller."
    )
