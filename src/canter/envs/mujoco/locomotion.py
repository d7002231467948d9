"""Gymnasium's locomotion tasks."""

from typing import ClassVar

import numpy as np

from canter.envs.mujoco.gymnasium_task import Action, GymnasiumTask, join, squares
from canter.envs.mujoco.task import Flags, Floats


class Runner(GymnasiumTask):
    """Paid for its speed along x, less the cost of its controls."""

    hidden_positions: ClassVar[int] = 1

    def position(self) -> Floats:
        return self.sim.qpos[:, 0].copy()

    def positions(self) -> Floats:
        return self.sim.qpos[:, self.hidden_positions * self.options.exclude_current_positions_from_observation :]

    def act(self, action: Action) -> None:
        self._before = self.position()
        super().act(action)

    def observe(self) -> Floats:
        return np.concatenate([self.positions(), self.sim.qvel], 1)

    def reward(self, action: Action) -> dict[str, Floats]:
        return {
            "reward_forward": (self.position() - self._before) * (self.options.forward_reward_weight / self.dt),
            "reward_ctrl": -self.options.ctrl_cost_weight * squares(action),
        }


class HalfCheetah(Runner):
    v4 = "half_cheetah.xml", 5
    gaussian_velocities = True


class Swimmer(Runner):
    v4 = "swimmer.xml", 4
    hidden_positions = 2


class Balancer(Runner):
    """Also paid for staying upright."""

    def healthy(self) -> Flags:
        return _within(self.sim.qpos[:, 2], self.options.healthy_z_range)

    def reward(self, action: Action) -> dict[str, Floats]:
        self._healthy = self.healthy()
        paid = self._healthy | (self.is_v4 and self.options.terminate_when_unhealthy)
        return super().reward(action) | {"reward_survive": paid * self.options.healthy_reward}

    def terminated(self) -> Flags:
        return ~self._healthy & bool(self.options.terminate_when_unhealthy)


class Walker2d(Balancer):
    v4 = "walker2d.xml", 4

    def healthy(self) -> Flags:
        qpos = self.sim.qpos
        return _within(qpos[:, 1], self.options.healthy_z_range) & _within(qpos[:, 2], self.options.healthy_angle_range)

    def observe(self) -> Floats:
        return np.concatenate([self.positions(), np.minimum(np.maximum(self.sim.qvel, -10), 10)], 1)


class Hopper(Walker2d):
    v4 = "hopper.xml", 4

    def healthy(self) -> Flags:
        state = np.concatenate([self.sim.qpos[:, 2:], self.sim.qvel], 1)
        return super().healthy() & _within(state, self.options.healthy_state_range).all(1)


class Ant(Balancer):
    v4 = "ant.xml", 5
    v4_options: ClassVar = {"forward_reward_weight": 1.0, "main_body": "torso"}
    gaussian_velocities = True
    hidden_positions = 2

    @property
    def uses_contact_forces(self) -> bool:  # type: ignore[override]
        return not self.is_v4 or bool(self.options.use_contact_forces)

    def setup(self) -> None:
        self._body = self.model.body(self.options.main_body).id

    def position(self) -> Floats:
        return self.sim.xpos[:, self._body, 0].copy()

    def healthy(self) -> Flags:
        low, high = self.options.healthy_z_range
        return (low <= self.sim.qpos[:, 2]) & (self.sim.qpos[:, 2] <= high)

    def observe(self) -> Floats:
        if not (self.uses_contact_forces if self.is_v4 else self.options.include_cfrc_ext_in_observation):
            return super().observe()
        return join(super().observe(), self._forces()[:, 0 if self.is_v4 else 1 :])

    def reward(self, action: Action) -> dict[str, Floats]:
        terms = super().reward(action)
        if self.uses_contact_forces:
            terms["reward_contact"] = -self.options.contact_cost_weight * squares(self._forces())
        return terms

    def _forces(self) -> Floats:
        return self.contact_forces.clip(*self.options.contact_force_range)


_HUMANOID_PARTS = ("cinert", "cvel", "qfrc_actuator", "cfrc_ext")
_ALL_PARTS = {f"include_{part}_in_observation": True for part in _HUMANOID_PARTS}


def _observe_humanoid(task: GymnasiumTask) -> Floats:
    """Version 5 leaves out the world body and the free joint, whose entries are always zero."""
    sim, options = task.sim, task.options
    body, joint = (0, 0) if task.is_v4 else (1, 6)
    parts = sim.cinert[:, body:], sim.cvel[:, body:], sim.qfrc_actuator[:, joint:], task.contact_forces[:, body:]
    included = (part for part, option in zip(parts, _ALL_PARTS, strict=True) if getattr(options, option))
    return join(sim.qpos[:, 2 * options.exclude_current_positions_from_observation :], sim.qvel, *included)


class Humanoid(Balancer):
    v4 = "humanoid.xml", 5
    v4_options: ClassVar = _ALL_PARTS
    uses_contact_forces = True

    def setup(self) -> None:
        self._mass_shares = self.model.body_mass / self.model.body_mass.sum()

    def position(self) -> Floats:
        return self.sim.xipos[:, :, 0] @ self._mass_shares

    def observe(self) -> Floats:
        return _observe_humanoid(self)

    def reward(self, action: Action) -> dict[str, Floats]:
        terms = super().reward(self.sim.ctrl)
        if not self.is_v4:
            cost = self.options.contact_cost_weight * squares(self.contact_forces)
            terms["reward_contact"] = -cost.clip(*self.options.contact_cost_range)
        return terms


class HumanoidStandup(GymnasiumTask):
    v4 = "humanoidstandup.xml", 5
    v4_options: ClassVar = _ALL_PARTS | {
        "ctrl_cost_weight": 0.1,
        "impact_cost_weight": 5e-7,
        "impact_cost_range": (-np.inf, 10.0),
        "reset_noise_scale": 0.01,
        "exclude_current_positions_from_observation": True,
    }
    uses_contact_forces = True

    def observe(self) -> Floats:
        return _observe_humanoid(self)

    def reward(self, action: Action) -> dict[str, Floats]:
        impact = self.options.impact_cost_weight * squares(self.contact_forces)
        return {
            "reward_linup": self.sim.qpos[:, 2] / self.model.opt.timestep,  # Gymnasium ignores `uph_cost_weight` too
            "reward_quadctrl": -self.options.ctrl_cost_weight * squares(self.sim.ctrl),
            "reward_impact": -impact.clip(*self.options.impact_cost_range),
            "reward_survive": np.ones(self.sim.nsim),
        }


def _within(values: Floats, limits: tuple[float, float]) -> Flags:
    return (limits[0] < values) & (values < limits[1])
