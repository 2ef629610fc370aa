"""The MuJoCo model: the installed SO-101 on a wooden table, with a task's props and two cameras."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, UInt8
from scipy.ndimage import gaussian_filter

from fdjax.sim.engine import arm_file, mujoco
from fdjax.sim.meshes import coarse_mesh
from fdjax.sim.state import CUBE_HALF
from fdjax.sim.tasks import Box, Props

PADS = ("fixed_jaw_pad", "moving_jaw_pad")
UPPER_ARM_GROUP = 1
"""The links between shoulder and gripper, which are behind the wrist camera."""
INTRUDER_HALF = 0.035
CLUTTER_HALF_HEIGHT = 0.008

_BOX, _CYLINDER, _ELLIPSOID = (
    mujoco.mjtGeom.mjGEOM_BOX,
    mujoco.mjtGeom.mjGEOM_CYLINDER,
    mujoco.mjtGeom.mjGEOM_ELLIPSOID,
)
_CLUTTER = (
    (_BOX, 0.025, 0.012),
    (_CYLINDER, 0.018, CLUTTER_HALF_HEIGHT),
    (_ELLIPSOID, 0.026, 0.013),
    (_BOX, 0.014, 0.014),
    (_CYLINDER, 0.011, CLUTTER_HALF_HEIGHT),
    (_BOX, 0.028, 0.005),
)
CLUTTER = tuple(f"clutter{index}" for index in range(len(_CLUTTER)))
_HIDDEN_GROUP = 3
# Collision bits. The gripper's parts do not meet each other, nor does the furniture.
_GRIPPER = {"contype": 1, "conaffinity": 0}
_LOOSE = {"contype": 1, "conaffinity": 1}
_FURNITURE = {"contype": 0, "conaffinity": 1}
_STIFF = (0.008, 1.0)


def build_model(props: Props) -> mujoco.MjModel:
    spec = mujoco.MjSpec.from_file(str(arm_file()))
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    # Without these two, a gripped cube creeps out of the jaws.
    spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    spec.option.impratio = 10
    spec.visual.quality.offsamples = 0
    spec.visual.quality.shadowsize = 0
    spec.visual.quality.numslices = 16
    spec.visual.quality.numstacks = 8
    spec.visual.quality.numquads = 1
    spec.stat.extent = 1.0
    spec.visual.map.znear = 0.005
    _prepare_arm(spec)
    _add_room(spec)
    _add_props(spec, props)
    return spec.compile()


def _prepare_arm(spec: mujoco.MjSpec) -> None:
    for geom in list(spec.geoms):
        if geom.group == _HIDDEN_GROUP and geom.name not in PADS:
            # A mesh collides as its convex hull, which would fill the space between the jaws.
            spec.delete(geom)
    for body in spec.bodies[1:]:
        # The model's servos are soft springs; the real ones hold the arm's weight.
        body.gravcomp = 1
        if body.name not in ("base", "shoulder", "gripper", "moving_jaw_so101_v1"):
            for geom in body.geoms:
                geom.group = UPPER_ARM_GROUP
    for mesh in spec.meshes:
        file = arm_file().parent / spec.meshdir / mesh.file
        is_jaw = file.stem.startswith(("moving_jaw", "wrist_roll_follower"))
        vertices, faces = coarse_mesh(file, 0.001 if is_jaw else 0.005)
        mesh.name, mesh.file = file.stem, ""
        mesh.uservert, mesh.userface = vertices.ravel(), faces.ravel()
        mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
    for name in PADS:
        pad = spec.geom(name)
        pad.contype, pad.conaffinity = _GRIPPER.values()
        pad.priority, pad.condim, pad.friction, pad.solref = 1, 4, (1.0, 0.01, 0.0), _STIFF
    # The pads come parallel at 40 mm. Turn one, so that they are at the cube's 30 mm.
    pad, turned = spec.geom(PADS[1]), np.zeros(4)
    mujoco.mju_mulQuat(turned, np.array([np.cos(0.075), 0, 0, np.sin(0.075)]), pad.quat)
    pad.quat = turned
    spec.actuator("gripper").forcerange = (-0.8, 0.8)

    gripper = spec.body("gripper")
    for body, box in (
        (gripper, Box((-0.016, 0, -0.066), (0.007, 0.01, 0.024))),
        (gripper, Box((0, 0, -0.02), (0.03, 0.022, 0.022))),
        (spec.body("moving_jaw_so101_v1"), Box((0, -0.042, 0.0189), (0.005, 0.026, 0.008))),
    ):
        body.add_geom(
            type=_BOX, pos=box.centre, size=box.half, group=_HIDDEN_GROUP, solref=_STIFF, **_GRIPPER
        )
    gripper.add_site(name="tool", pos=(CUBE_HALF - 0.0015, 0, -0.095), group=_HIDDEN_GROUP)
    eye = (0.019, 0.055, -0.03)
    gripper.add_camera(name="wrist", pos=eye, quat=_looking(eye, (0.019, 0, -0.14), up=(0, 1, 0)), fovy=75)


def _add_room(spec: mujoco.MjSpec) -> None:
    wood = _wood()
    texture = spec.add_texture(name="wood", type=mujoco.mjtTexture.mjTEXTURE_2D, nchannel=3)
    texture.height, texture.width = wood.shape[:2]
    texture.data = wood.tobytes()
    material = spec.add_material(name="wood", texrepeat=(4, 4), specular=0)
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "wood"
    world = spec.worldbody
    plane = mujoco.mjtGeom.mjGEOM_PLANE
    world.add_geom(type=plane, size=(1.2, 1.2, 2.4), material="wood", solref=_STIFF, **_FURNITURE)
    world.add_light(type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL, castshadow=False, specular=(0, 0, 0))
    spec.visual.headlight.specular = (0, 0, 0)
    eye = (0.52, 0.06, 0.36)
    world.add_camera(name="fixed", pos=eye, quat=_looking(eye, (0.18, 0, 0.05), up=(0, 0, 1)), fovy=52)


def _add_props(spec: mujoco.MjSpec, props: Props) -> None:
    for name, colour in (("cube", (0.85, 0.1, 0.1, 1)), ("decoy", (0.15, 0.6, 0.25, 1))):
        body = spec.worldbody.add_body(name=name)
        body.add_freejoint(name=name)
        body.add_geom(
            name=name, type=_BOX, size=[CUBE_HALF] * 3, mass=0.025, rgba=colour, solref=_STIFF, **_LOOSE
        )
    for name, boxes, colour in (
        ("goal", props.goal, (0.15, 0.3, 0.8, 1)),
        ("stand", [props.stand] if props.stand else [], (0.85, 0.85, 0.85, 1)),
        ("intruder", [Box((0, 0, 0), (INTRUDER_HALF,) * 3)], (0.35, 0.35, 0.38, 1)),
    ):
        body = spec.worldbody.add_body(name=name, mocap=True)
        for box in boxes:
            body.add_geom(type=_BOX, pos=box.centre, size=box.half, rgba=colour, solref=_STIFF, **_FURNITURE)
    for name, (shape, length, width) in zip(CLUTTER, _CLUTTER, strict=True):
        body = spec.worldbody.add_body(name=name, mocap=True)
        body.add_geom(name=name, type=shape, size=(length, width, CLUTTER_HALF_HEIGHT), **_FURNITURE)


def _looking(eye: Sequence[float], at: Sequence[float], up: Sequence[float]) -> Float[np.ndarray, "4"]:
    back = np.subtract(eye, at)
    right = np.cross(up, back)
    axes = np.stack([right, np.cross(back, right), back], axis=1)
    quaternion = np.zeros(4)
    mujoco.mju_mat2Quat(quaternion, (axes / np.linalg.norm(axes, axis=0)).ravel())
    return quaternion


def _wood(side: int = 512, planks: int = 8) -> UInt8[np.ndarray, "side side 3"]:
    """Planks with grain and stains, which tile without a seam."""
    rng = np.random.default_rng(0)

    def noise(across: float, along: float) -> Float[np.ndarray, "side side"]:
        field = gaussian_filter(rng.normal(size=(side, side)), (across, along), mode="wrap")
        return field / field.std()

    row = np.arange(side)[:, None]
    shade = 1 + 0.05 * noise(0.7, 14) + 0.035 * np.sin(6 * noise(9, 45)) + 0.035 * noise(6, 8)
    shade += rng.uniform(-0.08, 0.08, planks)[row * planks // side] - 0.25 * (row % (side // planks) == 0)
    return np.clip(shade[..., None] * (186, 152, 112), 0, 255).astype(np.uint8)
