"""Simulators that step a batch of torch tensors, in the style of Isaac Lab, mjlab and ManiSkill."""

import logging
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from canter.core.spaces import Spec
from canter.core.types import Arrays, HostEnv, Step, first_step
from canter.envs.serial import find, slot_seeds
from canter.envs.spaces import convert_spaces

log = logging.getLogger("canter")


def steps_tensors(env: Any) -> bool:
    return "torch" in sys.modules and find(env, "num_envs") is not None and find(env, "device") is not None


def _to_numpy(value: Any) -> Any:
    """A view through DLPack, which the collector copies before the simulator can reuse the tensor."""
    if isinstance(value, Mapping):
        return {name: _to_numpy(part) for name, part in value.items()}
    return np.from_dlpack(value.detach().cpu())


def _space_of(obs: Any) -> spaces.Space[Any]:
    if isinstance(obs, Mapping):
        return spaces.Dict({name: _space_of(part) for name, part in obs.items()})
    if obs.dtype == np.uint8:
        return spaces.Box(0, 255, obs.shape[1:], np.uint8)
    return spaces.Box(-np.inf, np.inf, obs.shape[1:])


class TensorEnv(HostEnv):
    """These simulators reset within the ending step. Their observation spaces are read off a first observation."""

    def __init__(self, env: Any, *, owned: bool) -> None:
        self.env, self.num_envs, self._device, self._owned = env, find(env, "num_envs"), find(env, "device"), owned
        actions = find(env, "single_action_space")
        if not isinstance(actions, spaces.Space):  # mjlab has a Box of its own
            actions = spaces.Box(actions.low, actions.high, actions.shape)
        converted = convert_spaces(_space_of(_to_numpy(env.reset()[0])), actions, False)
        self.spec = Spec(*converted, time_limit=find(env, "max_episode_length"), same_step=True)
        self._warned = False

    def _read(self, obs: Any) -> Arrays:
        arrays = _to_numpy(obs)
        return {leaf.name: leaf.pick(arrays, (self.num_envs,)) for leaf in self.spec.observation.leaves}

    def reset(self, seed: int) -> Step:
        self._start = first_step(self._read(self.env.reset(seed=slot_seeds(seed, 1)[0])[0]), self.num_envs)
        return self._start

    def step(self, action: Arrays) -> Step:
        tensors = {name: sys.modules["torch"].from_dlpack(part).to(self._device) for name, part in action.items()}
        obs, reward, terminated, truncated, extras = self.env.step(self.spec.action.nest(tensors))
        reward, terminated, truncated = _to_numpy(reward), _to_numpy(terminated) > 0, _to_numpy(truncated) > 0
        final = extras.get("final_obs", extras.get("final_observation"))
        if final is None and truncated.any() and not self._warned:
            self._warned = True
            log.warning(
                "This simulator hides each episode's last observation, so time limits bootstrap from the one before. "
                "In Isaac Lab, set compute_final_obs."
            )
        return Step(
            self._read(obs),
            reward,
            terminated,
            truncated,
            terminated | truncated,
            self._start.active,
            None if final is None else self._read(final),
        )

    def close(self) -> None:
        if self._owned:
            self.env.close()
