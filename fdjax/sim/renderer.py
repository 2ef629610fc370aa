"""Pictures of a state."""

import atexit
import copy

import numpy as np

from fdjax.data.formats.video import Image
from fdjax.sim.choices import Camera
from fdjax.sim.engine import mujoco, open_gl
from fdjax.sim.look import Look
from fdjax.sim.model import CLUTTER, UPPER_ARM_GROUP
from fdjax.sim.state import State


class Renderer:
    """Draws on its own copy of the model. Use it from the thread that made it."""

    def __init__(self, model: mujoco.MjModel, size: int) -> None:
        self._source = model
        self._model = copy.copy(model)
        self._model.vis.global_.offwidth = self._model.vis.global_.offheight = self._size = size
        self._data = mujoco.MjData(self._model)
        self._gl, self._context = open_gl(self._model)
        # MuJoCo shuts EGL down at exit, and a context freed after that prints a traceback.
        atexit.register(self.close)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._scene = mujoco.MjvScene(self._model, maxgeom=200)
        for flag in ("SHADOW", "REFLECTION", "SKYBOX", "HAZE"):
            self._scene.flags[getattr(mujoco.mjtRndFlag, f"mjRND_{flag}")] = False
        self._option = mujoco.MjvOption()
        self._view = mujoco.MjvCamera()
        self._view.type = mujoco.mjtCamera.mjCAMERA_FIXED

    def render(self, state: State, look: Look, camera: Camera) -> Image:
        model, data = self._model, self._data
        data.qpos[:] = state.qpos
        data.mocap_pos[:], data.mocap_quat[:] = state.mocap[:, :3], state.mocap[:, 3:]
        for name in CLUTTER:
            model.geom(name).rgba = self._source.geom(name).rgba
        light = state.light * look.light(state.time)
        model.light_dir[0] = look.light_direction / np.linalg.norm(look.light_direction)
        model.light_diffuse[0] = 0.5 * light
        model.vis.headlight.ambient, model.vis.headlight.diffuse = 0.3 * light, 0.25 * light
        mount, usual = model.camera(camera), self._source.camera(camera)
        mount.pos, mount.quat = usual.pos + look.mount_shift, usual.quat
        knock = state.camera_knock if camera == "wrist" else 0
        mujoco.mju_quatIntegrate(mount.quat, look.mount_turn(state.time) + knock, 1)
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_camlight(model, data)

        self._view.fixedcamid = mount.id
        self._option.geomgroup[UPPER_ARM_GROUP] = camera != "wrist"
        mujoco.mjv_updateScene(
            model, data, self._option, None, self._view, mujoco.mjtCatBit.mjCAT_ALL, self._scene
        )
        self._gl.make_current()
        viewport = mujoco.MjrRect(0, 0, self._size, self._size)
        image = np.empty((self._size, self._size, 3), np.uint8)
        mujoco.mjr_render(viewport, self._scene, self._context)
        mujoco.mjr_readPixels(image, None, viewport, self._context)
        return image[::-1].copy()

    def close(self) -> None:
        atexit.unregister(self.close)
        self._gl.make_current()
        self._context.free()
        self._gl.free()
