"""The table, the arm and the cube, one control step at a time."""

import copy
import math
from typing import Self

import numpy as np
from jaxtyping import Float

from fdjax.data.formats.video import Image
from fdjax.sim.arm import Kinematics
from fdjax.sim.choices import Camera, Task
from fdjax.sim.engine import mujoco
from fdjax.sim.layout import Spot, draw_layout
from fdjax.sim.look import Look
from fdjax.sim.model import CLUTTER, CLUTTER_HALF_HEIGHT, PADS, build_model
from fdjax.sim.renderer import Renderer
from fdjax.sim.state import CUBE_HALF, JAW_SHUT, JOINTS, Joints, Pose, State, Vector
from fdjax.sim.tasks import props

_PHYSICS_HERTZ = 300
_SETTLING_SECONDS = 0.7
_OUT_OF_SIGHT = Spot(np.array([-3.0, 0.0, -1.0]), 0.0)
_ARM = slice(len(JOINTS))


class Scene:
    """A `messy` scene has clutter, changing light and loose camera mounts."""

    def __init__(self, task: Task = "place", *, fps: int = 30, size: int = 224, messy: bool = False) -> None:
        self.props = props(task)
        self.fps, self.size, self.messy = fps, size, messy
        self._model = build_model(self.props)
        self._substeps = math.ceil(_PHYSICS_HERTZ / fps)
        self._model.opt.timestep = 1 / (fps * self._substeps)
        self._pristine = copy.copy(self._model)
        self._data = mujoco.MjData(self._model)
        self._renderer: Renderer | None = None
        self._pads = {self._model.geom(name).id for name in PADS}
        self._cube = self._model.geom("cube").id
        self._fingers = {int(self._model.geom_bodyid[pad]) for pad in self._pads}
        self.arm = Kinematics(self._model)
        self.reset(0)

    def reset(self, seed: int | np.random.SeedSequence, perturbed: bool = False) -> State:
        """Lay the table anew, and undo every disturbance.

        A `perturbed` table has the same arm, cube, decoy and goal, amid all the clutter and in a messy look.
        """
        model, data, rng = self._model, self._data, np.random.default_rng(seed)
        model.geom_friction[:] = self._pristine.geom_friction
        model.opt.disableflags = self._pristine.opt.disableflags
        mujoco.mj_resetData(model, data)
        self._light, self._camera_knock = 1.0, np.zeros(3)
        self._look = Look(rng, self.messy or perturbed)
        pieces = int(rng.integers(3, len(CLUTTER) + 1)) if self.messy else 0
        layout = draw_layout(rng, len(CLUTTER) if perturbed else pieces)
        data.joint("cube").qpos = _pose(layout.cube, self.props.stand_height + CUBE_HALF)
        data.joint("decoy").qpos = _pose(layout.decoy, CUBE_HALF)
        self._put("goal", layout.goal)
        self._put("stand", layout.cube)
        for name in ("intruder", *CLUTTER):
            self._put(name, _OUT_OF_SIGHT)
        for name, spot in zip(rng.permutation(CLUTTER), layout.clutter, strict=False):
            self._put(name, spot, CLUTTER_HALF_HEIGHT)
            model.geom(name).rgba[:3] = rng.uniform(0.1, 0.9, 3)
        start = self.arm.reach(layout.tool, 0.0, JAW_SHUT, near=np.array([0.0, -20, 20, 70, -90, 0]))
        data.qpos[_ARM] = data.ctrl[:] = self.arm.to_radians(start)
        return self._observe()

    def step(self, target: Joints) -> State:
        """Advance by one frame, over which the servos' set points move evenly to `target`."""
        if np.shape(target) != (len(JOINTS),) or not np.isfinite(target).all():
            raise ValueError(f"A target is one finite number for each of {', '.join(JOINTS)}, not {target}.")
        for point in np.linspace(self._data.ctrl, self.arm.to_radians(target), self._substeps + 1)[1:]:
            self._data.ctrl[:] = point
            mujoco.mj_step(self._model, self._data)
        return self._observe()

    def render(self, camera: Camera, state: State | None = None) -> Image:
        """The present, or an earlier state of this episode. The first call starts OpenGL."""
        self._renderer = self._renderer or Renderer(self._model, self.size)
        return self._renderer.render(state or self.state, self._look, camera)

    def outcome(self) -> bool:
        """Let the scene settle, then say whether the cube rests flat on the goal, free of the gripper."""
        mujoco.mj_step(self._model, self._data, round(_SETTLING_SECONDS / self._model.opt.timestep))
        self._observe()
        return self.is_placed()

    def is_placed(self) -> bool:
        """The same, at this moment."""
        state = self.state
        on_goal = state.over_goal and abs(state.cube.position[2] - state.goal[2]) < 0.002
        at_rest = np.linalg.norm(self._data.joint("cube").qvel[:3]) < 0.01
        return bool(on_goal and at_rest and not state.touched)

    def drop_cube(self) -> None:
        """Make the fingertips too slippery to hold anything, until the next reset."""
        self._model.geom_friction[list(self._pads)] = (1e-3, 1e-5, 0)

    def push_cube(self, velocity: Vector) -> None:
        self._data.joint("cube").qvel[:3] = velocity

    def put_cube(self, position: Vector, yaw: float) -> None:
        """At rest, as a hand would."""
        self._data.joint("cube").qpos, self._data.joint("cube").qvel = _pose(Spot(position, yaw), 0.0), 0

    def move_goal(self, position: Vector) -> None:
        self._data.mocap_pos[self._model.body("goal").mocapid[0], :2] = position[:2]

    def move_intruder(self, position: Vector) -> None:
        """Put a grey box, otherwise out of sight, at `position`."""
        self._put("intruder", Spot(position, 0.0))

    def dim_light(self, share: float) -> None:
        self._light = share

    def knock_camera(self, rotation: Vector) -> None:
        self._camera_knock = rotation

    def disable_contacts(self) -> None:
        """Let the arm pass through everything, until the next reset."""
        self._model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)

    def close(self) -> None:
        if self._renderer is not None:
            self._renderer.close()
            self._renderer = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _put(self, name: str, spot: Spot, height: float = 0.0) -> None:
        index = self._model.body(name).mocapid[0]
        self._data.mocap_pos[index], self._data.mocap_quat[index] = np.split(_pose(spot, height), [3])

    def _observe(self) -> State:
        data = self._data
        mujoco.mj_fwdPosition(self._model, data)
        pairs = data.contact.geom
        touching = set(pairs[(pairs == self._cube).any(axis=1)].ravel().tolist())
        tool, camera, cube, decoy = (
            data.site("tool"),
            data.camera("wrist"),
            data.geom("cube"),
            data.geom("decoy"),
        )
        goal = Pose(data.body("goal").xpos, data.body("goal").xmat.reshape(3, 3))
        self.state = State(
            time=round(data.time, 6),
            joints=self.arm.from_radians(data.qpos[_ARM]),
            tool=Pose(tool.xpos.copy(), tool.xmat.reshape(3, 3).copy()),
            camera=Pose(camera.xpos.copy(), camera.xmat.reshape(3, 3).copy()),
            cube=Pose(cube.xpos.copy(), cube.xmat.reshape(3, 3).copy()),
            decoy=Pose(decoy.xpos.copy(), decoy.xmat.reshape(3, 3).copy()),
            goal=goal.position + np.array([0, 0, self.props.goal_height + CUBE_HALF]),
            intruder=data.body("intruder").xpos.copy(),
            held=self._pads <= touching,
            touched=any(self._model.geom_bodyid[geom] in self._fingers for geom in touching),
            over_goal=bool(np.abs(goal.local(cube.xpos)[:2]).max() < self.props.goal_half),
            light=self._light,
            camera_knock=self._camera_knock,
            qpos=data.qpos.copy(),
            mocap=np.hstack([data.mocap_pos, data.mocap_quat]),
        )
        return self.state


def _pose(spot: Spot, height: float) -> Float[np.ndarray, "7"]:
    x, y, z = spot.position
    return np.array([x, y, z + height, np.cos(spot.yaw / 2), 0, 0, np.sin(spot.yaw / 2)])
