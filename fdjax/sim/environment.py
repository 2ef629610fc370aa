"""The simulated SO-101 behind the protocol that any policy is rolled out through."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Self, get_args

import numpy as np

from fdjax.data.formats.video import Image
from fdjax.sim.attempt import EPISODE_SECONDS
from fdjax.sim.choices import Camera, Task
from fdjax.sim.controller import Observation as Situation
from fdjax.sim.judging import judge
from fdjax.sim.perception import Perception
from fdjax.sim.protocol import Observation, Outcome
from fdjax.sim.scene import Scene
from fdjax.sim.state import JOINT_COLUMNS, ROBOT_TYPE, Joints, State
from fdjax.sim.suites import teacher

_NEGATIONS = ("Do not touch the green cube.", "Not the green one.", "Never leave it on the table.")


class Simulation:
    """One task in a tidy room. An episode's length is drawn as it begins, and nothing ends it early.

    A visual perturbation adds clutter, changes the light and loosens the camera's mount. A language
    perturbation is a paraphrase, an added negation, or both: the task stays the same.
    """

    robot_type = ROBOT_TYPE
    joint_names: Sequence[str] = JOINT_COLUMNS
    action_names: Sequence[str] = JOINT_COLUMNS

    def __init__(self, task: Task = "place", *, fps: int = 10, size: int = 224) -> None:
        self.fps = fps
        self._scene = Scene(task, fps=fps, size=size)
        self.task = self._scene.props.instruction

    def reset(self, seed: int, *, visual: bool = False, language: bool = False) -> Observation:
        layout, length, wording, driving = np.random.SeedSequence(seed).spawn(4)
        self.frames = round(np.random.default_rng(length).uniform(*EPISODE_SECONDS) * self.fps)
        self._states = [self._scene.reset(layout, perturbed=visual)]
        self._instruction = self._reworded(wording) if language else self.task
        rng = np.random.default_rng(driving)
        self._expert, self._perception = teacher(self._scene, self.frames / self.fps, rng), Perception(rng)
        return self._observation()

    def step(self, action: Joints) -> Observation | None:
        state = self._scene.step(action)
        if len(self._states) == self.frames:
            return None
        self._states.append(state)
        return self._observation()

    def outcome(self) -> Outcome:
        return judge(self._states, self._scene.outcome())

    def pictures(self, camera: Camera) -> list[Image]:
        """Of each frame of the episode so far."""
        return [self._scene.render(camera, state) for state in self._states]

    def expert_action(self) -> Joints:
        """The scripted expert's next target. It must have been asked at every frame so far."""
        state = self._scene.state
        return self._expert.act(Situation(state.joints, self._perception.see(state), self._scene.render))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._scene.close()

    def _observation(self) -> Observation:
        state = self._states[-1]
        return Observation(state.joints, Pictures(self._scene, state), self._instruction)

    def _reworded(self, seed: np.random.SeedSequence) -> str:
        wordings = list(self._scene.props.paraphrases)
        wordings += [f"{text} {negation}" for text in (self.task, *wordings) for negation in _NEGATIONS]
        return wordings[np.random.default_rng(seed).integers(len(wordings))]


class Pictures(Mapping[str, Image]):
    """Each is drawn when first looked at, which must be before the scene's next reset."""

    def __init__(self, scene: Scene, state: State, cameras: Sequence[Camera] = get_args(Camera)) -> None:
        self._scene, self._state, self._cameras = scene, state, cameras
        self._drawn: dict[str, Image] = {}

    def __getitem__(self, name: str) -> Image:
        if name not in self._drawn:
            camera = {str(camera): camera for camera in self._cameras}[name]
            self._drawn[name] = self._scene.render(camera, self._state)
        return self._drawn[name]

    def __contains__(self, name: object) -> bool:
        return name in self._cameras

    def __iter__(self) -> Iterator[str]:
        return iter(self._cameras)

    def __len__(self) -> int:
        return len(self._cameras)
