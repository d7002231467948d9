"""Gymnasium's pendulum and arm tasks."""

import abc
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from canter.envs.mujoco.gymnasium_task import Action, GymnasiumTask, join, squares
from canter.envs.mujoco.task import Flags, Floats, Ids


class InvertedPendulum(GymnasiumTask):
    v4 = "inverted_pendulum.xml", 2
    v4_options: ClassVar = {"reset_noise_scale": 0.01}

    def observe(self) -> Floats:
        return join(self.sim.qpos, self.sim.qvel)

    def reward(self, action: Action) -> Floats:
        return (~self.terminated() | self.is_v4).astype(float)

    def terminated(self) -> Flags:
        return np.abs(self.sim.qpos[:, 1]) > 0.2


class InvertedDoublePendulum(GymnasiumTask):
    v4 = "inverted_double_pendulum.xml", 5
    v4_options: ClassVar = {"reset_noise_scale": 0.1, "healthy_reward": 10.0}
    gaussian_velocities = True

    def observe(self) -> Floats:
        qpos, limits = self.sim.qpos, self.sim.qfrc_constraint[:, : None if self.is_v4 else 1]
        return join(qpos[:, :1], np.sin(qpos[:, 1:]), np.cos(qpos[:, 1:]), join(self.sim.qvel, limits).clip(-10, 10))

    def reward(self, action: Action) -> dict[str, Floats]:
        tip, qvel = self.sim.site_xpos[:, 0], self.sim.qvel
        return {
            "reward_survive": (~self.terminated() | self.is_v4) * self.options.healthy_reward,
            "distance_penalty": -0.01 * tip[:, 0] ** 2 - (tip[:, 2] - 2) ** 2,
            "velocity_penalty": -1e-3 * qvel[:, 1] ** 2 - 5e-3 * qvel[:, 2] ** 2,
        }

    def terminated(self) -> Flags:
        return self.sim.site_xpos[:, 0, 2] <= 1


class Arm(GymnasiumTask):
    """Pays for distances between bodies: as they were before the step in version 4, and after it in version 5."""

    def setup(self) -> None:
        self._bodies = {self.model.body(index).name: self.sim.xpos[:, index] for index in range(self.model.nbody)}

    @abc.abstractmethod
    def closeness(self) -> dict[str, Floats]: ...

    def distance(self, one: str, other: str) -> Floats:
        return np.sqrt(squares(self._bodies[one] - self._bodies[other]))

    def act(self, action: Action) -> None:
        self._before = self.closeness() if self.is_v4 else None
        super().act(action)

    def reward(self, action: Action) -> dict[str, Floats]:
        effort = self.options.reward_control_weight * squares(action)
        return (self._before or self.closeness()) | {"reward_ctrl": -effort}

    def draw_points(
        self, count: int, low: tuple[float, float], high: tuple[float, float], accept: Callable[[Floats], Flags]
    ) -> Floats:
        """Uniform points of a rectangle whose distances from the origin `accept` allows."""
        points, missing = np.empty((count, 2)), np.ones(count, bool)
        while missing.any():
            points[missing] = self.rng.uniform(low, high, (missing.sum(), 2))
            missing = ~accept(np.sqrt(squares(points)))
        return points


class Reacher(Arm):
    v4 = "reacher.xml", 2
    v4_options: ClassVar = {"reward_dist_weight": 1.0, "reward_control_weight": 1.0}

    def reset(self, ids: Ids) -> None:
        self.sim.qpos[ids, :-2] += self.rng.uniform(-0.1, 0.1, (len(ids), self.model.nq - 2))
        self.sim.qpos[ids, -2:] = self.draw_points(len(ids), (-0.2, -0.2), (0.2, 0.2), lambda radius: radius < 0.2)
        self.sim.qvel[ids, :-2] = self.rng.uniform(-0.005, 0.005, (len(ids), self.model.nv - 2))

    def observe(self) -> Floats:
        qpos, offset = self.sim.qpos, self._bodies["fingertip"] - self._bodies["target"]
        return join(
            np.cos(qpos[:, :2]),
            np.sin(qpos[:, :2]),
            qpos[:, 2:],
            self.sim.qvel[:, :2],
            offset[:, : 3 if self.is_v4 else 2],
        )

    def closeness(self) -> dict[str, Floats]:
        return {"reward_dist": -self.options.reward_dist_weight * self.distance("fingertip", "target")}


class Pusher(Arm):
    v4 = "pusher.xml", 5
    v4_options: ClassVar = {"reward_near_weight": 0.5, "reward_dist_weight": 1.0, "reward_control_weight": 0.1}

    def reset(self, ids: Ids) -> None:
        self.sim.qpos[ids, -4:-2] = self.draw_points(len(ids), (-0.3, -0.2), (0, 0.2), lambda radius: radius > 0.17)
        self.sim.qpos[ids, -2:] = 0
        self.sim.qvel[ids, :-4] = self.rng.uniform(-0.005, 0.005, (len(ids), self.model.nv - 4))

    def observe(self) -> Floats:
        return join(
            self.sim.qpos[:, :7], self.sim.qvel[:, :7], *(self._bodies[name] for name in ("tips_arm", "object", "goal"))
        )

    def closeness(self) -> dict[str, Floats]:
        return {
            "reward_dist": -self.options.reward_dist_weight * self.distance("object", "goal"),
            "reward_near": -self.options.reward_near_weight * self.distance("object", "tips_arm"),
        }
