"""Brax, MuJoCo Playground and gymnax, without their own wrappers, which cache resets or drop last observations."""

import contextlib
import importlib.metadata
import io
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from canter.core.errors import CanterError, suggestion
from canter.core.settings import flatten
from canter.core.types import Array
from canter.envs.jax_env import JaxEnv


def _require_known(name: str, suite: str, names: Iterable[str]) -> None:
    if name not in names:
        raise CanterError(f"{suite} has no env '{name}'. {suggestion(name, names)}")


def _major_version(package: str) -> int:
    return int(importlib.metadata.version(package).partition(".")[0])


def _boxes(shapes: Any) -> spaces.Space[Any]:
    if isinstance(shapes, dict):
        return spaces.Dict({name: _boxes(shape) for name, shape in shapes.items()})
    return spaces.Box(-np.inf, np.inf, shapes.shape)


class StateEnv(JaxEnv):
    """Brax and Playground both keep everything in a state, and take actions from -1 to 1."""

    max_divergence_rate = 0.001

    def __init__(self, env: Any, max_episode_steps: int) -> None:
        self.env, self.max_episode_steps = env, max_episode_steps
        self._reset = jax.jit(env.reset)
        self.observation_space = _boxes(jax.eval_shape(self._reset, np.zeros(2, np.uint32)).obs)
        self.action_space = spaces.Box(-1, 1, (env.action_size,))

    def reset(self, key: Array) -> tuple[Any, Any]:
        state = self._reset(key)
        return state, state.obs

    def step(self, state: Any, action: Array, key: Array) -> Any:
        state = self.env.step(state, action)
        scalars = {name: value for name, value in state.metrics.items() if not np.ndim(value)}
        return state, state.obs, state.reward, state.done, False, scalars


def brax(name: str, *, backend: str = "spring", max_episode_steps: int = 1000, **kwargs: Any) -> JaxEnv:
    if _major_version("mujoco") >= 4:
        raise CanterError(
            "Brax's envs do not load on MuJoCo 4. "
            'Give them an environment of their own with pip install ".[brax]", which holds mujoco below 4.'
        )
    with contextlib.redirect_stdout(io.StringIO()):  # MJX announces the optional backends that it lacks
        from brax import envs

    _require_known(name, "Brax", envs._envs)
    return StateEnv(envs.get_environment(name, backend=backend, **kwargs), max_episode_steps)


def playground(name: str, **overrides: Any) -> JaxEnv:
    with contextlib.redirect_stdout(io.StringIO()):
        from mujoco_playground import registry

    _require_known(name, "MuJoCo Playground", registry.ALL_ENVS)
    config = registry.get_default_config(name)
    try:
        config.update_from_flattened_dict({"impl": "jax", **flatten(overrides)})
    except KeyError as error:
        raise CanterError(f"{name} has no such setting: {error}") from error
    if config.impl != "jax" or config.get("action_repeat", 1) != 1:
        raise CanterError(
            "Playground's envs run with impl=jax and action_repeat=1. "
            "To hold actions for longer, raise env_kwargs.ctrl_dt."
        )
    return StateEnv(registry.load(name, config), config.episode_length)


class Gymnax(JaxEnv):
    def __init__(self, name: str, **parameters: Any) -> None:
        if _major_version("gymnax") < 1:
            raise CanterError(
                "This gymnax predates 1.0, as pip picks beside Gymnasium 1.4. "
                'pip install ".[gymnax]" holds Gymnasium below 1.4.'
            )
        import gymnax
        from gymnax.environments.spaces import gymnax_space_to_gym_space

        _require_known(name, "gymnax", gymnax.registered_envs)
        self.env, defaults = gymnax.make(name)
        self.parameters = defaults.replace(**parameters)
        self.max_episode_steps = int(self.parameters.max_steps_in_episode)
        self.observation_space = _boxes(jax.eval_shape(self.reset, np.zeros(2, np.uint32))[1])
        self.action_space = gymnax_space_to_gym_space(self.env.action_space(self.parameters))

    def reset(self, key: Array) -> tuple[Any, Any]:
        obs, state = self.env.reset_env(key, self.parameters)
        return state, obs

    def step(self, state: Any, action: Array, key: Array) -> Any:
        obs, state, reward, terminated, _ = self.env.step_env(key, state, action, self.parameters)
        return state, obs, reward, terminated, self.env.is_truncated(state, self.parameters), {}
