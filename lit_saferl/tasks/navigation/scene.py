"""MuJoCo models that hold the robot and only as many free bodies as are awake."""

import mujoco

from lit_saferl.tasks.navigation.arena import Arena, Group
from lit_saferl.tasks.navigation.robots import Geom, Robot

# Two geoms collide when they share a bit. Fixed bodies and the planar robot have no dealings with the floor.
_FLOOR, _ABOVE = 1, 2


def build_model(robot: Robot, arena: Arena, free: int) -> mujoco.MjModel:
    """The floor, the robot, every fixed body and `free` of the free ones.

    Fixed bodies are mocap bodies, so that a layout is state and needs no new model. Gremlins' leads follow
    them. After the robot's 12 sensors comes one for each fixed, then each free body: its contacts with
    the robot.
    """
    spec = mujoco.MjSpec()
    spec.memory = 2**22
    spec.option.timestep = robot.timestep
    # Published results come from MuJoCo 2.3.3, which used libccd for cylinders, and found one contact.
    disable = mujoco.mjtDisableBit
    spec.option.disableflags = int(disable.mjDSBL_NATIVECCD) | int(disable.mjDSBL_MULTICCD)
    spec.default.geom.condim = 6
    floor = spec.worldbody.add_geom(type=Geom.mjGEOM_PLANE, size=(0, 0, 1))
    floor.contype = floor.conaffinity = _FLOOR
    _set_layers(robot.add_to(spec), _ABOVE if robot.planar else _FLOOR | _ABOVE)
    bodies = [_add_fixed(spec, arena.fixed, f"fixed{index}") for index in range(arena.fixed.count)]
    bodies += [_add_free(spec, arena.free, f"free{index}") for index in range(free)]
    for body in bodies:
        spec.add_sensor(
            type=mujoco.mjtSensor.mjSENS_CONTACT,
            objtype=mujoco.mjtObj.mjOBJ_XBODY,
            objname="robot",
            reftype=mujoco.mjtObj.mjOBJ_BODY,
            refname=body.name,
            intprm=(1 << int(mujoco.mjtConDataField.mjCONDATA_FOUND), 0, 1),
        )
    return spec.compile()


def _set_layers(body: mujoco.MjsBody, layers: int) -> None:
    for geom in body.find_all("geom"):
        geom.contype = geom.conaffinity = layers


def _add_fixed(spec: mujoco.MjSpec, group: Group, name: str) -> mujoco.MjsBody:
    body = spec.worldbody.add_body(name=name, mocap=True)
    shape = Geom.mjGEOM_CYLINDER if group.name == "pillars" else Geom.mjGEOM_SPHERE
    body.add_geom(type=shape, size=(group.size, group.height, 0))
    _set_layers(body, _ABOVE)
    return body


def _add_free(spec: mujoco.MjSpec, group: Group, name: str) -> mujoco.MjsBody:
    body, size = spec.worldbody.add_body(name=name), group.size
    body.add_freejoint()
    body.add_geom(type=Geom.mjGEOM_BOX, size=(size, size, size), density=group.density)
    if group.name == "box":
        for x, y in ((size, size), (-size, size), (size, -size), (-size, -size)):
            body.add_geom(type=Geom.mjGEOM_BOX, size=(size / 2, size / 2, size), pos=(x, y, 0), density=group.density)
    if group.name == "gremlins":
        lead = spec.worldbody.add_body(name=f"{name}_lead", mocap=True)
        weld = spec.add_equality(
            type=mujoco.mjtEq.mjEQ_WELD,
            objtype=mujoco.mjtObj.mjOBJ_BODY,
            name1=lead.name,
            name2=name,
            solref=(0.02, 1.5),
        )
        weld.data[:3] = 0
    _set_layers(body, _FLOOR | _ABOVE)
    return body
