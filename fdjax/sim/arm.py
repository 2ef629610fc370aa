"""The arm's units and kinematics."""

import numpy as np
from jaxtyping import Float

from fdjax.sim.engine import mujoco
from fdjax.sim.state import JAW, JOINTS, Joints, Vector

_NEWTON_STEPS = 12
_LEVEL_UP_TO = 0.045
_TILT_PER_METRE = 5.0
_YAW_AT_ZERO = np.radians(87.2)


class Kinematics:
    """Works on data of its own, so asking it a question never disturbs a scene."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = model
        self._data = mujoco.MjData(model)
        self._tool = model.site("tool").id
        self._low, self._high = model.jnt_range[: len(JOINTS)].T.copy()
        self._unit = np.append(np.full(JAW, np.pi / 180), (self._high[JAW] - self._low[JAW]) / 100)
        self._zero = np.append(np.zeros(JAW), self._low[JAW])

    def to_radians(self, joints: Joints) -> Float[np.ndarray, "6"]:
        return np.clip(joints * self._unit + self._zero, self._low, self._high)

    def from_radians(self, angles: Float[np.ndarray, "6"]) -> Joints:
        return (angles - self._zero) / self._unit

    def tool(self, joints: Joints) -> Vector:
        return self._forward(self.to_radians(joints))

    def yaw(self, joints: Joints) -> float:
        """The gripper's turn about the vertical. At zero, the wrist camera is on the far side of it."""
        return float(np.radians(joints[4] - joints[0]) + _YAW_AT_ZERO)

    def reach(self, position: Vector, yaw: float, jaw: float, near: Joints) -> Joints:
        """Joints close to `near` that put the tool at `position`, or as close as the arm gets.

        The gripper points straight down near the table, and leans outward higher up, where the wrist runs
        out of travel.
        """
        angles = self.to_radians(np.append(near[:JAW], jaw))
        pitch = np.pi / 2 - _TILT_PER_METRE * max(position[2] - _LEVEL_UP_TO, 0)
        linear = np.zeros((3, self._model.nv))
        # The last two rows hold the pitch and the yaw, which are sums of joint angles.
        jacobian = np.vstack([np.zeros((3, JAW)), (0, 0.1, 0.1, 0.1, 0), (-0.1, 0, 0, 0, 0.1)])
        for _ in range(_NEWTON_STEPS):
            turn = 0.1 * np.array([pitch, yaw - _YAW_AT_ZERO]) - jacobian[3:] @ angles[:JAW]
            error = np.append(position - self._forward(angles), turn)
            if error @ error < 1e-8:
                break
            mujoco.mj_comPos(self._model, self._data)
            mujoco.mj_jacSite(self._model, self._data, linear, None, self._tool)
            jacobian[:3] = linear[:, :JAW]
            angles[:JAW] += np.linalg.solve(jacobian.T @ jacobian + 1e-4 * np.eye(JAW), jacobian.T @ error)
            angles = np.clip(angles, self._low, self._high)
        return self.from_radians(angles)

    def _forward(self, angles: Float[np.ndarray, "6"]) -> Vector:
        self._data.qpos[: len(JOINTS)] = angles
        mujoco.mj_kinematics(self._model, self._data)
        return self._data.site_xpos[self._tool].copy()
