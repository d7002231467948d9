"""The Python loop that fills rollouts from a host simulator."""

import math
import time
from typing import Any

import jax
import numpy as np

from canter.core.errors import CanterError
from canter.core.spaces import ACTION_MASK, Spec
from canter.core.stream import transitions
from canter.core.types import Array, Arrays, HostEnv, Step, Trajectory
from canter.runners.actor import Actor, Weights

DIVERGED = "Training diverged: the weights are no longer finite. Lower agent.learning_rate, or set agent.max_grad_norm."


class Collector:
    """Steps one env with one policy, and keeps the row and the carry between rollouts."""

    def __init__(
        self, env: HostEnv, actor: Actor, seconds: dict[str, float] | None = None, first_slot: int = 0
    ) -> None:
        self.env, self.actor, self._first_slot = env, actor, first_slot
        self.seconds = {} if seconds is None else seconds

    def reset(self, seed: int) -> None:
        rows = self._allocate(1)
        _write(rows, 0, self.env.reset(seed))
        check_rows(rows, self.env.spec, 0, self._first_slot)
        self.position: tuple[Step, Array | None] = _last(rows), self.actor.initial_carry(self.env.num_envs)
        """The row and the carry that the next rollout starts from."""

    def _allocate(self, count: int) -> Step:
        spec, size = self.env.spec, (count, self.env.num_envs)

        def observations() -> Arrays:
            return {leaf.name: np.zeros(size + leaf.shape, leaf.storage) for leaf in spec.observation.leaves}

        reward = np.zeros((*size, spec.reward_size) if spec.reward_size > 1 else size, np.float32)
        terminated, truncated, first, active = np.zeros((4, *size), bool)
        final = observations() if spec.same_step else None
        return Step(observations(), reward, terminated, truncated, first, active, final, {})

    @np.errstate(over="ignore")  # what float32 cannot hold becomes infinite, and is reported as that
    def collect(self, weights: Weights, keys: Array, steps_taken: int = 0) -> Trajectory:
        """One step for each key. The arrays are new each time, so a learner may keep reading them."""
        env, actor, size = self.env, self.actor, self.actor.codec.size
        rows, (row, start) = self._allocate(len(keys) + 1), self.position
        _write(rows, 0, row)
        inputs = [rows.obs[name] for name in actor.inputs]
        decisions, carry, acting, began = [], start, 0.0, time.perf_counter()
        for index, key in enumerate(keys):
            before = time.perf_counter()
            obs = [column[index] for column in inputs]
            carry, decision = actor(weights, carry, obs, rows.first[index], rows.reward[index], key)
            action = decision[:, :size]
            if env.spec.masked or not math.isfinite(action.sum()):
                action = self._screen(action, rows, index, steps_taken)
            decisions.append(decision)
            decoded = actor.codec.decode(action)
            acting += time.perf_counter() - before
            _write(rows, index + 1, env.step(decoded))
        check_rows(rows, env.spec, steps_taken, self._first_slot)
        self.position = _last(rows), carry
        for purpose, spent in (("act", acting), ("simulate", time.perf_counter() - began - acting)):
            self.seconds[purpose] = self.seconds.get(purpose, 0.0) + spent
        packed = np.stack(decisions)
        return Trajectory(rows, packed[..., :size], packed[..., size:], start)

    def _screen(self, action: Any, rows: Step, index: int, steps_taken: int) -> Any:
        """Keeps from the env any action that came of a bad observation, an empty mask or broken weights."""
        acts = rows.active[index] & (rows.first[index] | ~(rows.terminated[index] | rows.truncated[index]))
        if self.env.spec.masked:
            slots = self._first_slot + np.flatnonzero(acts)
            check_mask(rows.obs[ACTION_MASK][index][acts], self.env.spec, slots, steps_taken + index)
        if not np.isfinite(action[acts]).all():
            check_rows(jax.tree.map(lambda x: x[: index + 1], rows), self.env.spec, steps_taken, self._first_slot)
            raise CanterError(DIVERGED)
        return np.where(np.isfinite(action), action, 0)


def _last(rows: Step) -> Step:
    return jax.tree.map(lambda x: x[-1], rows._replace(info={}))


def _write(rows: Step, index: int, step: Step) -> None:
    for name, column in rows.obs.items():
        column[index] = step.obs[name]
    for name, column in (rows.final_obs or {}).items():
        # Where the simulator hides an episode's last observation, the one before stands in.
        column[index] = rows.obs[name][max(index - 1, 0)] if step.final_obs is None else step.final_obs[name]
    rows.reward[index], rows.terminated[index], rows.truncated[index] = step.reward, step.terminated, step.truncated
    rows.first[index], rows.active[index] = step.first, step.active
    for name, value in step.info.items():
        if name not in rows.info:
            rows.info[name] = np.zeros(rows.first.shape)  # type: ignore[index]
        rows.info[name][index] = value


def check_mask(mask: Any, spec: Spec, slots: Any, step: int | None = None) -> None:
    """Refuses a mask that leaves some choice with nothing legal."""
    counts = spec.codec.counts
    empty = ~np.logical_or.reduceat(mask, np.cumsum(counts) - counts, axis=1).all(1)
    if empty.any():
        where = spec.place(slots[empty][0]) + ("" if step is None else f" at step {step}")
        raise CanterError(f"The action mask of {where} allows no action. Every live step needs a legal one.")


def check_rows(rows: Step, spec: Spec, steps_taken: int, first_slot: int) -> None:
    """Refuses the earliest reward that is not finite, or observation that is outside its space."""
    flow = transitions(rows)
    arrived = np.concatenate([np.zeros_like(rows.first[:1]), flow.valid])
    fields = [("reward", ~np.isfinite(rows.reward), rows.reward, arrived)]
    for leaf in spec.observation.leaves:
        fields.append((leaf.title, leaf.outside(value := rows.obs[leaf.name]), value, rows.active | arrived))
        if rows.final_obs is not None:
            fields.append(
                (f"final {leaf.title}", leaf.outside(value := rows.final_obs[leaf.name]), value, arrived & rows.first)
            )
    faults = []
    for name, bad, value, used in fields:
        if bad.any() and len(places := np.argwhere(bad.reshape(*used.shape, -1) & used[..., None])):
            row, slot, element = places[0].tolist()
            place = f"in {spec.place(first_slot + slot)} at step {steps_taken + row}"
            faults.append((row, f"The env gave the {name} {value[row, slot].flat[element]} {place}"))
    if faults:
        raise CanterError(
            f"{min(faults)[1]}. Nothing was learned from it. "
            "Make the env keep its rewards finite and its observations within their space."
        )
