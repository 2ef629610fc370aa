"""The wrist camera's pictures, cheap enough for a software renderer."""

import mujoco
import numpy as np
from jaxtyping import Float
from world import World

from fdjax.data.formats.video import Image
from fdjax.sim.engine import open_gl

SIZE = 128
_HIDDEN_GROUP = 5


class Camera:
    """Draws the world's model as it is now, without the arm above the wrist."""

    def __init__(self, world: World) -> None:
        self._model = model = world.model
        hand = model.body(world.hand)
        arm = set(world.geoms_of(hand.rootid[0])) - set(world.geoms_of(hand.id))
        model.geom_group[list(arm)] = _HIDDEN_GROUP
        model.vis.global_.offwidth = model.vis.global_.offheight = SIZE
        model.vis.quality.offsamples = model.vis.quality.shadowsize = 0
        model.vis.quality.numquads = 1
        model.vis.map.znear = 0.01 / model.stat.extent
        self._data = mujoco.MjData(model)
        self._gl, self._context = open_gl(model)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._scene, self._option = mujoco.MjvScene(model, maxgeom=500), mujoco.MjvOption()
        for flag in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
            self._scene.flags[flag] = False
        self._view = mujoco.MjvCamera()
        self._view.type, self._view.fixedcamid = (
            mujoco.mjtCamera.mjCAMERA_FIXED,
            model.camera(world.camera).id,
        )

    def render(self, qpos: Float[np.ndarray, " position"]) -> Image:
        self._data.qpos[:] = qpos
        for update in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_camlight):
            update(self._model, self._data)
        mujoco.mjv_updateScene(
            self._model, self._data, self._option, None, self._view, mujoco.mjtCatBit.mjCAT_ALL, self._scene
        )
        viewport, image = mujoco.MjrRect(0, 0, SIZE, SIZE), np.empty((SIZE, SIZE, 3), np.uint8)
        mujoco.mjr_render(viewport, self._scene, self._context)
        mujoco.mjr_readPixels(image, None, viewport, self._context)
        return image[::-1].copy()

    def close(self) -> None:
        self._context.free()
        self._gl.free()
