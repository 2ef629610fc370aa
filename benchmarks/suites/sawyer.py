"""Meta-World's Sawyer."""

import mujoco
import numpy as np
from jaxtyping import Float
from metaworld.env_dict import ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE
from world import FPS, Point, World

# In the hand's frame, where x points along the fingers: beside the wrist, tilted toward the fingertips.
_CAMERA_POSITION = (-0.06, 0.0, 0.085)
_CAMERA_TILT = np.radians(32)
_HIDDEN_GROUP = 5


class Sawyer(World):
    robot_type = "sawyer"
    state_names = ("hand_x", "hand_y", "hand_z", "gripper_opening")
    camera = "gripperPOV"
    hand = "right_hand"

    def __init__(self, task: str, *, marks_goal: bool = False, near: float = 0) -> None:
        """`marks_goal` draws a disc on the table, for a task whose goal is otherwise invisible.

        `near` is the distance from the goal, in metres, within which the task looks done.
        """
        self._env = env = ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE[f"{task}-goal-observable"](seed=0)
        super().__init__(env.model, env.data)
        env._freeze_rand_vec, env.seeded_rand_vec = False, True
        self._home, self._marks_goal, self._near = np.array(env.hand_init_pos), marks_goal, near
        self._steps = round(1 / FPS / env.dt)
        self.item = self.model.jnt_bodyid[-1]
        self.model.site_group[:] = _HIDDEN_GROUP
        self._mount_camera()

    def reset(self, rng: np.random.Generator) -> tuple[Point, Point]:
        self._env.seed(int(rng.integers(2**31)))
        self._env.hand_init_pos = self._home + rng.uniform(-0.03, 0.03, 3)
        self._env.reset()
        mujoco.mj_forward(self.model, self.data)  # The reset moves furniture without updating positions.
        observation = self._env._get_obs()
        if self._marks_goal:
            disc = self.model.site("goal")
            disc.type, disc.group = mujoco.mjtGeom.mjGEOM_CYLINDER, 0
            disc.size[:2], disc.pos[2] = (self._env.TARGET_RADIUS, 0.001), 0
        return observation[4:7], observation[-3:]

    def step(self, move: Point, grip: float) -> Float[np.ndarray, "4"]:
        action = np.clip([*move / (self._steps * self._env.action_scale), grip], -1, 1)
        for _ in range(self._steps):
            # The environment's `step` without its reward and its limit of 6.25 s.
            self._env.set_xyz_action(action[:3])
            self._env.do_simulation([action[3], -action[3]], self._env.frame_skip)
        mujoco.mj_forward(self.model, self.data)
        return action

    def state(self) -> Float[np.ndarray, " state"]:
        return self._env._get_obs()[:4]

    def succeeded(self) -> bool:
        return bool(self._verdict()["success"])

    def nearly_succeeded(self) -> bool:
        verdict = self._verdict()
        return bool(verdict["success"] or verdict["obj_to_target"] < self._near)

    def _verdict(self) -> dict[str, float]:
        return self._env.evaluate_state(self._env._get_obs(), np.zeros(4))[1]

    def _mount_camera(self) -> None:
        """Meta-World's own cameras have a finger in front of the object, or see little else."""
        camera = self.model.camera(self.camera)
        camera.mode, camera.pos, camera.fovy = mujoco.mjtCamLight.mjCAMLIGHT_FIXED, _CAMERA_POSITION, 75
        back, right = np.array([-np.cos(_CAMERA_TILT), 0, np.sin(_CAMERA_TILT)]), np.array([0, 1, 0])
        mujoco.mju_mat2Quat(camera.quat, np.column_stack([right, np.cross(back, right), back]).ravel())
