"""gym-hil's Panda."""

from abc import abstractmethod

import mujoco
import numpy as np
from gym_hil.envs import PandaArrangeBoxesGymEnv, PandaPickCubeGymEnv
from gym_hil.mujoco_gym_env import FrankaGymEnv
from jaxtyping import Float
from world import Point, World

_JOINTS = (*(f"joint{number}" for number in range(1, 8)), "right_driver_joint")
_SETTLING_FRAMES = 5
_CUBE_HEIGHT = 0.02


class Panda(World):
    robot_type = "panda"
    state_names = (*_JOINTS, "hand_x", "hand_y", "hand_z")
    camera = "handcam_rgb"
    hand = "attachment"

    def __init__(self, env: FrankaGymEnv) -> None:
        super().__init__(env.model, env.data)
        self._env = env
        env.close()  # Frees only its renderer.
        # On gym-hil's own mount, the gripper's body hides most of a cube between the fingers.
        camera = self.model.camera(self.camera)
        camera.pos, camera.fovy = (-0.085, 0, 0.02), 70
        mujoco.mju_quatIntegrate(camera.quat, np.array([1.0, 0, 0]), np.radians(-22))

    def reset(self, rng: np.random.Generator) -> tuple[Point, Point]:
        self._env.reset()
        cube, goal = self._lay_out(rng)
        self.data.mocap_pos[0] += rng.uniform([-0.03, -0.03, 0], [0.03, 0.03, 0.06])
        for _ in range(_SETTLING_FRAMES):
            self.step(np.zeros(3), -1)
        return cube, goal

    def step(self, move: Point, grip: float) -> Float[np.ndarray, "4"]:
        self._env.apply_action([*move, 0, 0, 0, grip])
        return np.array([*move, grip])

    def state(self) -> Float[np.ndarray, " state"]:
        joints = [self.data.joint(name).qpos for name in _JOINTS]
        return np.concatenate([*joints, self.data.sensor("2f85/pinch_pos").data])

    def succeeded(self) -> bool:
        return bool(self._env._is_success())

    @abstractmethod
    def _lay_out(self, rng: np.random.Generator) -> tuple[Point, Point]:
        """Place the cubes from `rng`: the environment's own draw ignores its seed."""

    def _put(self, cube: str, xy: Float[np.ndarray, "2"], rng: np.random.Generator) -> Point:
        pose = self.data.joint(cube).qpos
        pose[:3] = *xy, _CUBE_HEIGHT
        mujoco.mju_axisAngle2Quat(pose[3:], np.array([0.0, 0, 1]), rng.uniform(-0.25, 0.25))
        return pose[:3].copy()


class PandaLift(Panda):
    def __init__(self) -> None:
        super().__init__(PandaPickCubeGymEnv())
        self.item = self.model.body("block").id

    def _lay_out(self, rng: np.random.Generator) -> tuple[Point, Point]:
        cube = self._put("block", rng.uniform([0.3, -0.15], [0.5, 0.15]), rng)
        return cube, cube + np.array([0, 0, 0.2])


class PandaArrange(Panda):
    """Four of the five cubes start on their pads, because one cube fills an episode."""

    def __init__(self) -> None:
        super().__init__(PandaArrangeBoxesGymEnv())

    def _lay_out(self, rng: np.random.Generator) -> tuple[Point, Point]:
        pads = {f"block{n}": self.model.body(f"target{n}").pos[:2] for n in range(1, 6)}
        for name, pad in pads.items():
            self._put(name, pad + rng.uniform(-0.01, 0.01, 2), rng)
        last = f"block{rng.integers(2, 5)}"
        self.item = self.model.body(last).id
        cube = self._put(last, rng.uniform([0.28, -0.15], [0.36, 0.15]), rng)
        return cube, np.array([*pads[last], _CUBE_HEIGHT])
