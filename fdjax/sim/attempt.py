"""One episode: a controller in a scene, with or without a fault."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from fdjax.data.formats.video import Image
from fdjax.sim.choices import Camera
from fdjax.sim.controller import Controller, Observation
from fdjax.sim.faults.fault import Fault, Hooks
from fdjax.sim.faults.signs import Signs
from fdjax.sim.perception import Percept, Perception
from fdjax.sim.rollout import Rollout
from fdjax.sim.scene import Scene
from fdjax.sim.state import Joints, State

NewController: TypeAlias = Callable[[Scene, float, np.random.Generator], Controller]
"""Makes the controller for an episode of so many seconds."""

EPISODE_SECONDS = (6.5, 7.5)
_REPEAT_CHANCE = 0.015


class Attempt:
    """Everything random about an episode but its fault, so that it can be played with and without one.

    Playing renders nothing unless the controller asks. Pictures can be had until the scene's next take.
    """

    def __init__(
        self, scene: Scene, new_controller: NewController, frames: int, seed: np.random.SeedSequence
    ) -> None:
        self.scene, self.frames, self._new_controller = scene, frames, new_controller
        self._layout_seed, self._controller_seed, self._perception_seed, repeat_seed = seed.spawn(4)
        wrist, fixed = scene.messy & (np.random.default_rng(repeat_seed).random((2, frames)) < _REPEAT_CHANCE)
        self._repeats = {"wrist": wrist, "fixed": fixed}

    def play(self, hooks: Hooks) -> Rollout:
        scene = self.scene
        scene.reset(self._layout_seed)
        controller = self._new_controller(
            scene, self.frames / scene.fps, np.random.default_rng(self._controller_seed)
        )
        perception = Perception(np.random.default_rng(self._perception_seed))
        states: list[State] = []
        percepts: list[Percept] = []
        actions: list[Joints] = []
        for frame in range(self.frames):
            states.append(scene.state)
            percepts.append(perception.see(scene.state))
            image = partial(self.picture, states, hooks, frame)
            observation = Observation(scene.state.joints, hooks.perceive(percepts), image)
            actions.append(hooks.request(partial(controller.act, observation), actions))
            hooks.disturb()
            scene.step(hooks.actuate(actions))
        return Rollout(states, actions, scene.outcome())

    def picture(self, states: list[State], hooks: Hooks, frame: int, camera: Camera) -> Image:
        """What `camera` delivers at `frame`. Camera faults strike the wrist camera only."""
        while frame and self._repeats[camera][frame]:
            frame -= 1
        if camera != "wrist":
            return self.scene.render(camera, states[frame])
        return hooks.degrade(self.scene.render(camera, states[hooks.source_frame(frame)]), states[frame].time)

    def onset(self, fault: Fault, rollout: Rollout) -> int | None:
        """The first frame of `rollout` that shows one of the fault's signs."""
        self.scene.reset(self._layout_seed)
        self.scene.disable_contacts()
        commanded = [self.scene.state, *(self.scene.step(action) for action in rollout.actions[:-1])]
        healthy = [replace(state, light=1.0, camera_knock=np.zeros(3)) for state in rollout.states]

        def pictures(frame: int) -> tuple[Image, Image]:
            return self.picture(rollout.states, fault, frame, "wrist"), self.picture(
                healthy, Hooks(), frame, "wrist"
            )

        evidence = Signs(rollout.states, fault.rehearsal.states, commanded, pictures)
        frames = range(fault.start_frame, self.frames)
        return next((frame for frame in frames if any(sign(evidence, frame) for sign in fault.signs)), None)
