"""A quadruped that follows velocity commands, written as you would for a real one.

    canter train examples/quadruped.yaml --out runs/quadruped

The policy sees only what a robot can measure. The critic also sees its true velocity and its random physics.
"""

import dataclasses

import numpy as np

import canter
from canter.envs.mujoco.task import Flags, Floats, Ids

STANCE = np.tile([0.0, 0.75, -1.5], 4)
LARGEST_COMMAND = np.array([1.0, 0.5, 1.0])  # forwards and sideways in m/s, turning in rad/s
FEET = ("front_left_foot", "front_right_foot", "rear_left_foot", "rear_right_foot")


@dataclasses.dataclass
class Quadruped(canter.MujocoTask):
    """Each field is a keyword, as in `--set env_kwargs.push_speed=1`."""

    action_scale: float = 0.5
    """How far, in radians, an action of 1 moves a joint's target from the stance."""
    longest_delay: int = 1
    """Each robot's actions arrive up to this many control steps late."""
    push_speed: float = 0.5
    mass_spread: float = 0.25
    friction_spread: float = 0.45

    model_file = "quadruped.xml"
    frame_skip = 4  # 50 Hz
    max_episode_steps = 500

    def setup(self) -> None:
        count = self.sim.nsim
        self.feet = [self.model.geom(name).id for name in FEET]
        self.torso = self.model.body("torso").id
        self.command = np.zeros((count, 3))
        self.actions = np.zeros((count, max(self.longest_delay, 1) + 1, 12))  # newest first
        self.delay = np.zeros(count, int)
        self.physics = np.zeros((count, 2))  # mass and friction, as departures from the nominal
        self.air_time = np.zeros((count, 4))

    def action_bounds(self) -> tuple[Floats, Floats]:
        return np.full(12, -1.0), np.full(12, 1.0)

    def reset(self, ids: Ids) -> None:
        self.sim.qpos[ids, 7:] = STANCE + self.rng.uniform(-0.1, 0.1, (len(ids), 12))
        self.actions[ids] = self.air_time[ids] = 0
        self.delay[ids] = self.rng.integers(self.longest_delay + 1, size=len(ids))
        self.command[ids] = self.draw_commands(len(ids))
        # Always scale the nominal model: scaling the last episode's values would drift without bound.
        self.physics[ids] = self.rng.uniform(-1, 1, (len(ids), 2)) * (self.mass_spread, self.friction_spread)
        mass, friction = 1 + self.physics[ids].T
        self.sim.expand("body_mass")[ids, self.torso] = self.model.body_mass[self.torso] * mass
        self.sim.expand("geom_friction")[ids[:, None], self.feet, 0] = np.outer(
            friction, self.model.geom_friction[self.feet, 0]
        )
        self.sim.set_const(ids)

    def draw_commands(self, count: int) -> Floats:
        return self.rng.uniform(-1, 1, (count, 3)) * LARGEST_COMMAND

    def act(self, action: Floats) -> None:
        self.actions[:, 1:], self.actions[:, 0] = self.actions[:, :-1], action
        self.sim.ctrl[:] = STANCE + self.action_scale * self.actions[np.arange(len(action)), self.delay]
        if (pushed := self.every(seconds=4)).any():
            self.sim.qvel[pushed, :2] += self.rng.uniform(-self.push_speed, self.push_speed, (pushed.sum(), 2))

    def every(self, seconds: float) -> Flags:
        """Picks each robot once in so many seconds, on average."""
        return self.rng.random(self.sim.nsim) < self.dt / seconds

    def rotation(self) -> Floats:
        return self.sim.xmat[:, self.torso].reshape(-1, 3, 3)

    def velocity(self) -> Floats:
        """In the torso's frame. MuJoCo already gives the angular velocity in it."""
        return (self.sim.qvel[:, None, :3] @ self.rotation())[:, 0]

    def squared_error(self) -> Floats:
        return np.square(self.velocity()[:, :2] - self.command[:, :2]).sum(1)

    def reward(self, action: Floats) -> dict[str, Floats]:
        qvel, on_ground = self.sim.qvel, self.sim.geom_xpos[:, self.feet, 2] < 0.025
        strides = ((np.minimum(self.air_time, 0.3) - 0.15) * (on_ground & (self.air_time > 0))).sum(1)
        self.air_time[:] = np.where(on_ground, 0, self.air_time + self.dt)
        return {
            "reward_speed": np.exp(-self.squared_error() / 0.15),
            "reward_turning": 0.5 * np.exp(-np.square(qvel[:, 5] - self.command[:, 2]) / 0.25),
            "reward_strides": strides,
            "cost_bouncing": -0.5 * np.square(qvel[:, 2]) - 0.01 * np.square(qvel[:, 3:5]).sum(1),
            "cost_tilt": -2 * np.square(self.rotation()[:, 2, :2]).sum(1),
            "cost_posture": -0.05 * np.square(self.sim.qpos[:, 7:] - STANCE).sum(1),
            "cost_torque": -1e-4 * np.square(self.sim.actuator_force).sum(1),
            "cost_jerk": -0.01 * np.square(self.actions[:, 0] - self.actions[:, 1]).sum(1),
        }

    def terminated(self) -> Flags:
        return (self.rotation()[:, 2, 2] < 0.5) | (self.sim.qpos[:, 2] < 0.15)

    def metrics(self) -> dict[str, Floats]:
        return {"speed_error": np.sqrt(self.squared_error())}  # summed; divide by `episode_length` for m/s

    def observe(self) -> dict[str, Floats]:
        if (changed := self.every(seconds=5)).any():  # after the reward, so that each command is seen before it counts
            self.command[changed] = self.draw_commands(changed.sum())
        qpos, qvel = self.sim.qpos, self.sim.qvel
        measured = (
            qvel[:, 3:],
            self.rotation()[:, 2],
            qpos[:, 7:] - STANCE,
            self.actions[:, 0],
            self.actions[:, 1],
            self.command,
        )
        hidden = self.velocity(), qpos[:, 2:3], self.physics, self.delay[:, None], self.air_time
        return {"policy": np.concatenate(measured, 1), "critic": np.concatenate(hidden, 1)}
