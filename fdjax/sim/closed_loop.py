"""The simulated SO-101 under a guard, for as long as it takes or is given."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Literal

import numpy as np

from fdjax.sim.environment import Pictures
from fdjax.sim.scene import Scene
from fdjax.sim.state import JOINT_COLUMNS, Joints, distance, heading

if TYPE_CHECKING:
    from fdjax.runtime import Guard

Mishap = Literal["knocked", "pulled_out"]

_PLACED_SECONDS = 0.5


class SimulatedArm:
    """An `Arm`. Its clock runs on from one episode into the next."""

    def __init__(self, scene: Scene) -> None:
        self.scene, self._steps = scene, 0
        self.reset(0)

    def reset(self, seed: int | np.random.SeedSequence) -> None:
        self.scene.reset(seed)
        self._target = self.measure()
        self.pictures = Pictures(self.scene, self.scene.state, ["wrist"])

    def measure(self) -> dict[str, float]:
        return dict(zip(JOINT_COLUMNS, self.scene.state.joints.tolist(), strict=True))

    def drive(self, target: dict[str, float]) -> None:
        self._target = target

    pin = drive

    def clock(self) -> float:
        return self._steps / self.scene.fps

    def step(self) -> None:
        self.scene.step(np.array([self._target[name] for name in JOINT_COLUMNS]))
        self._steps, self.pictures = self._steps + 1, Pictures(self.scene, self.scene.state, ["wrist"])


class Meddler:
    """Once, it knocks the cube from under the jaws, or pulls it out of them and puts it back."""

    def __init__(self, scene: Scene, mishap: Mishap, rng: np.random.Generator) -> None:
        self._scene, self._mishap, self._rng, self._cube = scene, mishap, rng, scene.state.cube
        self._at = rng.uniform(0.015, 0.03) if mishap == "knocked" else rng.uniform(0.025, 0.045)
        self.struck = False

    def __call__(self) -> None:
        state, rng = self._scene.state, self._rng
        if self.struck:
            return
        if self._mishap == "knocked" and distance(state.tool.position, state.cube.position) < self._at:
            sideways = heading(np.arctan2(state.tool.rotation[1, 1], state.tool.rotation[0, 1]))
            self._scene.push_cube(rng.uniform(0.55, 0.75) * rng.choice((-1, 1)) * sideways)
            self.struck = True
        elif (
            self._mishap == "pulled_out"
            and state.held
            and (state.cube.position[2] > self._cube.position[2] + self._at)
        ):
            moved = self._cube.position + np.append(rng.uniform(-0.01, 0.01, 2), 0)
            self._scene.put_cube(moved, self._cube.yaw + rng.uniform(-0.2, 0.2))
            self.struck = True


def guarded_steps(
    arm: SimulatedArm, guard: "Guard", policy: Callable[[], Joints], seconds: float
) -> Iterator[None]:
    """Yields between each step's frame and its command. It ends once the cube has rested on its goal."""
    scene, placed = arm.scene, 0
    for _ in range(round(seconds * scene.fps)):
        guard.see(arm.pictures, arm.measure())
        yield
        if guard.driver == "policy":
            guard.command(dict(zip(JOINT_COLUMNS, policy(), strict=True)))
        else:
            guard.wait()
        arm.step()
        placed = placed + 1 if scene.is_placed() else 0
        if placed >= _PLACED_SECONDS * scene.fps:
            return
