"""Batches a `JaxEnv`: as pure functions for the compiled runner, and as a host env for evaluation."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.core.errors import CanterError
from canter.core.reduce import select
from canter.core.spaces import ACTION_MASK, Spec
from canter.core.trees import names
from canter.core.types import Array, Arrays, HostEnv, Step
from canter.envs import TOLERATED_DIVERGENCES
from canter.envs.jax_env import JaxEnv
from canter.envs.opponents import Opponent, RandomPolicy
from canter.envs.spaces import convert_spaces

_FAULT = "fault"
"""The `info` key that says which field went wrong: 1 for the reward, and from 2 on for the observations."""


class Simulation(NamedTuple):
    state: Any
    age: Array
    ended: Array


class Params(NamedTuple):
    """What a simulator is told at each step."""

    progress: Array
    opponent: Any


class BatchSimulator(abc.ABC):
    """A batch of envs as pure functions, with one key for each env. It resets those whose episodes have ended."""

    has_opponent = False
    max_divergence_rate = 0.0

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.compiled_reset, self.compiled_step = jax.jit(self.reset), jax.jit(self.step)

    @abc.abstractmethod
    def reset(self, keys: Array, params: Params) -> tuple[Any, Step]: ...

    @abc.abstractmethod
    def step(self, simulation: Any, action: Arrays, keys: Array, params: Params) -> tuple[Any, Step]: ...


class Simulator(BatchSimulator):
    """A slot whose episode has ended spends its next step on a fresh reset, so its last observation is kept."""

    def __init__(self, env: JaxEnv) -> None:
        for name in ("observation_space", "action_space"):
            if not hasattr(env, name):
                raise CanterError(f"{type(env).__name__} has no {name}. Set it to a Gymnasium space.")
        self.env, self.max_divergence_rate = env, env.max_divergence_rate
        spaces = convert_spaces(env.observation_space, env.action_space, False)
        super().__init__(Spec(*spaces, time_limit=env.max_episode_steps))
        # Jitted, so that each is traced once however many programs use it.
        self._reset_all = jax.vmap(jax.jit(self._start))
        self._step_all = jax.vmap(jax.jit(self._advance), (0, 0, 0, None))

    def _observe(self, obs: Any) -> dict[str, Array]:
        return {leaf.name: jnp.asarray(leaf.pick(obs), leaf.storage) for leaf in self.spec.observation.leaves}

    def _start(self, key: Array) -> tuple[Any, dict[str, Array]]:
        state, obs = self.env.reset(key)
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), state), self._observe(obs)

    def _advance(self, state: Any, action: Arrays, key: Array, progress: Array) -> Any:
        # Some simulators write into the dicts of the state that they are given, so they get a copy.
        result = self.env.step(
            self.env.with_progress(jax.tree.map(lambda leaf: leaf, state), progress), self.spec.action.nest(action), key
        )
        if len(result) != 6:
            raise CanterError(
                f"{type(self.env).__name__}.step must return (state, observation, reward, terminated, truncated, "
                "metrics)."
            )
        after, obs, reward, terminated, truncated, metrics = result
        if names(after) != names(state):
            raise CanterError(
                f"The states that {type(self.env).__name__}.reset and step return must have the same structure."
            )
        after = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), after, state)
        scalars = jax.tree.map(
            lambda value: jnp.float32(value).reshape(()), (reward, terminated, truncated, dict(metrics))
        )
        return after, self._observe(obs), *scalars

    def reset(self, keys: Array, params: Params) -> tuple[Simulation, Step]:
        state, obs = self._reset_all(keys)
        no, zero = jnp.zeros(len(keys), bool), jnp.zeros(len(keys))
        action = self.spec.codec.decode(jnp.zeros((len(keys), self.spec.codec.size)), jnp)
        metrics = jax.eval_shape(self._step_all, state, action, keys, jnp.float32(0))[-1]
        info = dict.fromkeys([*metrics, _FAULT], zero)
        row = Step(jax.tree.map(_finite, obs), zero, no, no, ~no, ~no, None, info)
        return Simulation(state, jnp.zeros(len(keys), jnp.int32), no), row

    def step(self, simulation: Simulation, action: Arrays, keys: Array, params: Params) -> tuple[Simulation, Step]:
        """A slot either steps or resets, so one key serves for both."""
        stepped = self._step_all(simulation.state, action, keys, params.progress)
        state, obs, reward, terminated, truncated, metrics = stepped
        age, terminated = simulation.age + 1, terminated > 0
        truncated = (truncated > 0) | (age >= (self.spec.time_limit or 2**31 - 1))
        wrong = [~jnp.isfinite(reward)]
        for leaf in self.spec.observation.leaves:
            value = obs[leaf.name]
            stuck = leaf.name == ACTION_MASK and ~value.any(-1) & ~(terminated | truncated)
            wrong.append(jnp.broadcast_to(leaf.outside(value), value.shape).reshape(len(value), -1).any(-1) | stuck)
        fault = jnp.where(simulation.ended, 0, jnp.stack([jnp.zeros_like(wrong[0]), *wrong]).argmax(0))
        first = simulation.ended | (fault > 0)

        def restart() -> Any:
            return jax.tree.map(lambda fresh, old: select(first, fresh, old), self._reset_all(keys), (state, obs))

        state, obs = jax.lax.cond(first.any(), restart, lambda: (state, obs))
        terminated, truncated = terminated & ~first, truncated & ~first
        info = {**metrics, _FAULT: fault.astype(jnp.float32)}
        row = Step(
            jax.tree.map(_finite, obs),
            select(~first, reward),
            terminated,
            truncated,
            first,
            jnp.ones_like(first),
            None,
            info,
        )
        return Simulation(state, select(~first, age), terminated | truncated), row


def _finite(value: Array) -> Array:
    """A reset that is not finite shows up as a fault one step later, and until then must not reach a gradient."""
    return jnp.where(jnp.isfinite(value), value, 0) if value.dtype == jnp.float32 else value


class DeviceBatch(HostEnv):
    def __init__(self, simulator: BatchSimulator, count: int) -> None:
        self.simulator, self.spec, self.num_envs = simulator, simulator.spec, count * simulator.spec.width
        if simulator.has_opponent:
            self.has_opponent, self.opponent = True, Opponent(RandomPolicy(self.spec))
        self._progress = np.float32(0)
        self._counts = np.zeros(2, np.int64)  # steps and divergences

    def screen(self, steps: Step, steps_taken: int) -> Step:
        """Rows `[time, slots]` without their record of faults, unless there have been too many."""
        info, rate = dict(steps.info), self.simulator.max_divergence_rate
        faults = info.pop(_FAULT, np.zeros(steps.first.shape))[1:]
        self._counts += faults.size, np.count_nonzero(faults)
        if faults.any() and self._counts[1] > (rate and max(TOLERATED_DIVERGENCES, rate * self._counts[0])):
            time, slot = np.argwhere(faults)[0]
            field = ["", "reward", *(leaf.title for leaf in self.spec.observation.leaves)][int(faults[time, slot])]
            raise CanterError(
                f"The env's {field} was not finite, or not allowed by its space, in slot {slot} at step "
                f"{steps_taken + time + 1}. "
                f"That makes {self._counts[1]:,} of {self._counts[0]:,} steps, above its max_divergence_rate of "
                f"{rate}. Nothing was learned from them."
            )
        return steps._replace(info=info)

    @property
    def _params(self) -> Params:
        return Params(self._progress, self.opponent)

    def _keys(self) -> Array:
        return self._rng.integers(2**32, size=(self.num_envs // self.spec.width, 2), dtype=np.uint32)

    def _fetch(self, row: Step) -> Step:
        row = jax.device_get(row)
        return row._replace(info={name: value for name, value in row.info.items() if name != _FAULT})

    def reset(self, seed: int) -> Step:
        self._rng = np.random.default_rng(seed)
        self._simulation, row = self.simulator.compiled_reset(self._keys(), self._params)
        return self._fetch(row)

    def step(self, action: Arrays) -> Step:
        self._simulation, row = self.simulator.compiled_step(self._simulation, action, self._keys(), self._params)
        return self._fetch(row)

    def set_progress(self, progress: float) -> None:
        self._progress = np.float32(progress)

    def save(self) -> Arrays:
        return {"counts": self._counts.copy()}

    def restore(self, saved: Arrays) -> bool:
        self._counts = saved["counts"].copy()
        return False

    def metrics(self) -> dict[str, float]:
        return {"diverged_steps": int(self._counts[1])}
