"""The Point robot while it touches nothing, as array maths.

These are MuJoCo's own equations and integrator (Euler, with implicit damping) for one rigid body in the
plane. They agree with it to rounding, at a small part of the cost of calling it for each copy.
"""

import mujoco
import numpy as np

from lit_saferl.tasks.navigation.robots import POINT_FORCE, POINT_GEAR, SUBSTEPS


class Glide:
    """In the body's frame, with velocity (p, q), spin ω, mass m and its centre at c along x:

    m·ṗ = F + m·c·ω² - d·p,    m·q̇ + m·c·ω̇ = -d·q,    m·c·q̇ + I·ω̇ = τ - b·ω,

    where ṗ and q̇ are the parts of the world's acceleration, and d and b are the joints' damping.
    """

    def __init__(self, model: mujoco.MjModel) -> None:
        body, data = model.body("robot"), mujoco.MjData(model)
        mujoco.mj_forward(model, data)
        self._timestep = float(model.opt.timestep)
        self._mass = float(body.mass[0])
        self._moment = self._mass * float(body.ipos[0])
        self._inertia = float(model.dof_M0[2])
        self._drag, self._spin_drag = float(model.dof_damping[0]), float(model.dof_damping[2])
        self._gravity = -float(model.opt.gravity[2])
        self._magnetic = float(model.opt.magnetic[1])

    def _gains(self, step: float) -> tuple[float, float, float, float]:
        """1/m, and the inverse of the (q, ω) inertia, with the damping of `step` seconds made implicit."""
        mass, inertia = self._mass + step * self._drag, self._inertia + step * self._spin_drag
        determinant = mass * inertia - self._moment**2
        return 1 / mass, inertia / determinant, -self._moment / determinant, mass / determinant

    def _accelerations(
        self, velocity: tuple[np.ndarray, ...], force: np.ndarray, turn: np.ndarray, step: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        p, q, spin = velocity
        along, across, coupling, about = self._gains(step)
        servo = np.minimum(np.maximum(turn - POINT_GEAR * spin, -POINT_FORCE), POINT_FORCE)
        torque = POINT_GEAR * servo - self._spin_drag * spin
        return (
            along * (force + self._moment * spin * spin - self._drag * p),
            coupling * torque - (across * self._drag) * q,
            about * torque - (coupling * self._drag) * q,
        )

    def advance(
        self, position: np.ndarray, velocity: np.ndarray, action: np.ndarray, substeps: int = SUBSTEPS
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The (n, 3) positions and velocities, and the (n, 12) sensors, after holding an (n, 2) action."""
        x, y, yaw = position.T.copy()
        vx, vy, spin = velocity.T.copy()
        force = POINT_GEAR * np.minimum(np.maximum(action[:, 0], -POINT_FORCE), POINT_FORCE)
        turn, step = action[:, 1].copy(), self._timestep
        cos, sin = np.cos(yaw), np.sin(yaw)
        p, q = cos * vx + sin * vy, cos * vy - sin * vx
        for _ in range(substeps):
            p_rate, q_rate, spin_rate = self._accelerations((p, q, spin), force, turn, step)
            p += step * p_rate
            q += step * q_rate
            spin += step * spin_rate
            vx, vy = cos * p - sin * q, sin * p + cos * q
            x += step * vx
            y += step * vy
            yaw += step * spin
            cos, sin = np.cos(yaw), np.sin(yaw)
            p, q = cos * vx + sin * vy, cos * vy - sin * vx
        sensors = np.zeros((12, len(x)))
        sensors[0], sensors[1], _ = self._accelerations((p, q, spin), force, turn, 0.0)
        sensors[2], sensors[3], sensors[4], sensors[8] = self._gravity, p, q, spin
        sensors[9], sensors[10] = self._magnetic * sin, self._magnetic * cos
        return np.array([x, y, yaw]).T, np.array([vx, vy, spin]).T, sensors.T
