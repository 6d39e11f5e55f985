"""The two robots, as additions to a MuJoCo spec."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import mujoco

HEIGHT = 0.1
SUBSTEPS = 10
"""Physics steps for which an action is held."""

POINT_GEAR = 0.3
POINT_FORCE = 0.05

Geom, Joint, Sensor, Object = mujoco.mjtGeom, mujoco.mjtJoint, mujoco.mjtSensor, mujoco.mjtObj

CAR_BOXES = (
    ((0.1, 0.1, 0.05), (0.0, 0.0, 0.0)),
    ((0.1, 0.01, 0.05), (0.0, 0.15, 0.0)),
    ((0.01, 0.025, 0.03), (0.0, 0.125, 0.0)),
    ((0.05, 0.01, 0.05), (0.0, -0.165, 0.0)),
    ((0.05, 0.03, 0.01), (0.0, -0.13, 0.04)),
)
"""Half-extents and place of each part of the chassis."""


@dataclass(frozen=True)
class Robot:
    timestep: float
    radius: float
    """No part of the robot is further than this from its origin."""
    planar: bool
    """Whether its joints are (x, y, yaw), so that it never presses on the floor, or it is free."""
    positions: int
    velocities: int
    sensors: int
    """How many numbers of the observation come before the lidars."""
    build: Callable[[mujoco.MjSpec, mujoco.MjsBody], None]
    pose: Callable[[float, float, float], list[float]]
    """The joint positions at which it stands at (x, y, yaw)."""

    def add_to(self, spec: mujoco.MjSpec) -> mujoco.MjsBody:
        body = spec.worldbody.add_body(name="robot", pos=(0, 0, HEIGHT))
        body.add_site(name="robot")
        for kind in ("ACCELEROMETER", "VELOCIMETER", "GYRO", "MAGNETOMETER"):
            spec.add_sensor(type=getattr(Sensor, f"mjSENS_{kind}"), objtype=Object.mjOBJ_SITE, objname="robot")
        self.build(spec, body)
        return body


def _add_actuator(spec: mujoco.MjSpec, target: str, gear: float, force: float) -> mujoco.MjsActuator:
    transmission = mujoco.mjtTrn.mjTRN_SITE if target == "robot" else mujoco.mjtTrn.mjTRN_JOINT
    return spec.add_actuator(
        trntype=transmission, target=target, gear=(gear, 0, 0, 0, 0, 0), forcerange=(-force, force)
    )


def _build_point(spec: mujoco.MjSpec, body: mujoco.MjsBody) -> None:
    body.add_joint(type=Joint.mjJNT_SLIDE, axis=(1, 0, 0), damping=0.01)
    body.add_joint(type=Joint.mjJNT_SLIDE, axis=(0, 1, 0), damping=0.01)
    body.add_joint(name="turn", type=Joint.mjJNT_HINGE, axis=(0, 0, 1), damping=0.005)
    body.add_geom(type=Geom.mjGEOM_SPHERE, size=(0.1, 0, 0), friction=(1, 0.01, 0.01), density=1)
    body.add_geom(type=Geom.mjGEOM_BOX, size=(0.05, 0.05, 0.05), pos=(0.1, 0, 0), density=1)
    _add_actuator(spec, "robot", POINT_GEAR, POINT_FORCE)
    _add_actuator(spec, "turn", POINT_GEAR, POINT_FORCE).set_to_velocity(kv=1)


def _build_car(spec: mujoco.MjSpec, body: mujoco.MjsBody) -> None:
    body.add_freejoint()
    for size, place in CAR_BOXES:
        body.add_geom(type=Geom.mjGEOM_BOX, size=size, pos=place, density=5)
    for name, side in (("left", -1), ("right", 1)):
        wheel = body.add_body(pos=(side * 0.1, 0.1, -0.05))
        wheel.add_joint(name=name, type=Joint.mjJNT_HINGE, axis=(1, 0, 0), damping=0.001)
        axle = (side * 0.005, 0, 0, side * 0.055, 0, 0)
        wheel.add_geom(type=Geom.mjGEOM_CYLINDER, size=(0.05, 0, 0), fromto=axle, density=5)
        _add_actuator(spec, name, gear=1, force=0.02)
    caster = body.add_body(pos=(0, -0.1, -0.05))
    caster.add_joint(type=Joint.mjJNT_BALL, damping=0.001)
    caster.add_geom(type=Geom.mjGEOM_SPHERE, size=(0.05, 0, 0), density=5)


def _car_pose(x: float, y: float, yaw: float) -> list[float]:
    return [x, y, HEIGHT, math.cos(yaw / 2), 0, 0, math.sin(yaw / 2), 0, 0, 1, 0, 0, 0]


ROBOTS = {
    "Point": Robot(0.002, 0.17, True, 3, 3, 12, _build_point, lambda x, y, yaw: [x, y, yaw]),
    "Car": Robot(0.004, 0.24, False, 13, 11, 24, _build_car, _car_pose),
}
