"""Demonstrations for a policy to imitate, in which the arm is pushed about and the expert steers it back."""

from dataclasses import dataclass
from typing import get_args

import numpy as np
from jaxtyping import Float, UInt8
from scipy.ndimage import gaussian_filter1d

from fdjax.progress_bar import track
from fdjax.runtime.score.images import prepare_image
from fdjax.sim.attempt import Attempt
from fdjax.sim.choices import Task
from fdjax.sim.faults.fault import Hooks
from fdjax.sim.scene import Scene
from fdjax.sim.state import Joints, State
from fdjax.sim.suites import teacher

_SECONDS = 6.8
_PUSH_SPREAD = np.array([2.0, 2.0, 2.0, 2.5, 5.0, 1.0])
_PUSH_SECONDS = 0.2
_NEAR_METRES = 0.015
_SPAWN_KEY = 100
"""Apart from the suites' keys, so that no recorded episode is one that the policy was taught."""


@dataclass(frozen=True)
class ExpertEpisode:
    instruction: str
    pictures: UInt8[np.ndarray, "frame side side 3"]
    joints: Float[np.ndarray, "frame joint"]
    actions: Float[np.ndarray, "frame joint"]
    """What the expert asked for, without the pushes."""
    whereabouts: Float[np.ndarray, "frame 8"]
    """Where the cube and the goal are, seen from the gripper: a target for the policy's eye to learn on."""


class _Pushes(Hooks):
    def __init__(self, frames: int, fps: int, rng: np.random.Generator) -> None:
        smooth = gaussian_filter1d(rng.normal(size=(frames, len(_PUSH_SPREAD))), _PUSH_SECONDS * fps, axis=0)
        self._offsets = rng.uniform() * _PUSH_SPREAD * smooth / smooth.std()

    def actuate(self, requests: list[Joints]) -> Joints:
        return requests[-1] + self._offsets[len(requests) - 1]


def teach(demos: int, fps: int, side: int, seed: int) -> list[list[ExpertEpisode]]:
    """`demos` episodes for each task, with pictures of `side` pixels."""
    tasks = []
    for number, task in enumerate(get_args(Task)):
        seeds = np.random.SeedSequence(seed, spawn_key=(_SPAWN_KEY, number)).spawn(demos)
        # Drawn larger and scaled down, as a recorded episode's pictures are, which smooths their edges.
        with Scene(task, fps=fps, size=2 * side) as scene:
            tasks.append([_episode(scene, side, item) for item in track(seeds, f"Demonstrating {task}")])
    return tasks


def _episode(scene: Scene, side: int, seed: np.random.SeedSequence) -> ExpertEpisode:
    """Drawn again until it succeeds in spite of its pushes."""
    frames = round(_SECONDS * scene.fps)
    while True:
        take_seed, push_seed = seed.spawn(2)
        pushes = _Pushes(frames, scene.fps, np.random.default_rng(push_seed))
        rollout = Attempt(scene, teacher, frames, take_seed).play(pushes)
        if rollout.success:
            break
    states = rollout.states
    return ExpertEpisode(
        scene.props.instruction,
        np.array([prepare_image(scene.render("wrist", state), side) for state in states]),
        np.array([state.joints for state in states], np.float32),
        np.array(rollout.actions, np.float32),
        np.array([_whereabouts(state) for state in states], np.float32),
    )


def _whereabouts(state: State) -> Float[np.ndarray, "8"]:
    """Squashed, so that the last centimetres count most. A cube looks the same after a quarter turn."""
    offsets = np.append(state.tool.local(state.cube.position), state.tool.local(state.goal))
    turn = 4 * (state.cube.yaw - state.tool.yaw)
    return np.append(np.arcsinh(offsets / _NEAR_METRES), (np.sin(turn), np.cos(turn)))
