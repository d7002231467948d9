"""Adapts a Gymnasium `VectorEnv` in any of its autoreset modes."""

import copy
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from canter.core.errors import CanterError
from canter.core.spaces import ACTION_MASK, Spec
from canter.core.types import Arrays, HostEnv, Step, first_step
from canter.envs.serial import find, slot_seeds
from canter.envs.spaces import convert_spaces, flat_mask


class _CopyLast(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Keeps an env that reuses one array from overwriting its last observation with the reset's."""

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return copy.deepcopy(obs) if terminated or truncated else obs, reward, terminated, truncated, info


class VectorAdapter(HostEnv):
    def __init__(self, env: Any, *, owned: bool = True) -> None:
        self.env, self.num_envs, self._owned = env, env.num_envs, owned
        base = env.unwrapped
        # Before Gymnasium 1.4 the metadata is shared between vector envs of one class, so the attribute comes first.
        self.mode = AutoresetMode(
            find(env, "autoreset_mode") or env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        )
        self._has_members = isinstance(base, SyncVectorEnv | AsyncVectorEnv)
        self._members = base.envs if isinstance(base, SyncVectorEnv) else None
        if self._members and self.mode is AutoresetMode.SAME_STEP:
            base.envs = [_CopyLast(member) for member in self._members]
        self._masks_by_call = self._has_members and all(base.call("has_wrapper_attr", "action_masks"))
        has_mask = ACTION_MASK in env.reset(seed=0)[1] or self._masks_by_call or find(env, "action_masks") is not None
        spaces = convert_spaces(env.single_observation_space, env.single_action_space, has_mask)
        time_limit = getattr(base.get_attr("spec")[0] if self._has_members else env.spec, "max_episode_steps", None)
        self.spec = Spec(*spaces, time_limit=time_limit, same_step=self.mode is not AutoresetMode.NEXT_STEP)

    def _read(self, obs: Any, info: Mapping[str, Any]) -> Arrays:
        batch, flat = (self.num_envs,), {}
        for leaf in self.spec.observation.leaves:
            is_mask = leaf.name == ACTION_MASK
            flat[leaf.name] = flat_mask(self._mask(obs, info), leaf, batch) if is_mask else leaf.pick(obs, batch)
        return flat

    def _mask(self, obs: Any, info: Mapping[str, Any]) -> Any:
        if isinstance(obs, Mapping) and ACTION_MASK in obs:
            return obs[ACTION_MASK]
        if ACTION_MASK in info:
            return info[ACTION_MASK]
        if self._masks_by_call:
            return np.array([np.hstack(mask) for mask in self.env.unwrapped.call("action_masks")])
        return method() if (method := find(self.env, "action_masks")) else None

    def _start(self, seed: int) -> tuple[Any, Mapping[str, Any]]:
        seeds = slot_seeds(seed, self.num_envs)
        return self.env.reset(seed=seeds if self._has_members else seeds[0] >> 1)

    def reset(self, seed: int) -> Step:
        self._step = first_step(self._read(*self._start(seed)), self.num_envs)
        return self._step

    def _metrics(self, info: Mapping[str, Any]) -> Arrays:
        metrics: Arrays = {}
        for source in (info, info.get("final_info")):
            if isinstance(source, Mapping) and isinstance(own := source.get("metrics"), Mapping):
                metrics |= {
                    name: metrics.get(name, 0.0) + value for name, value in own.items() if not name.startswith("_")
                }
        return metrics

    def step(self, action: Arrays) -> Step:
        previous = self._step
        obs, reward, terminated, truncated, info = self.env.step(self.spec.action.nest(action))
        terminated, truncated = np.array(terminated, bool), np.array(truncated, bool)
        ended, metrics, final = terminated | truncated, self._metrics(info), None
        first = ended if self.spec.same_step else previous.terminated | previous.truncated
        if self.mode is AutoresetMode.DISABLED and ended.any():
            final = {
                leaf.name: np.array(leaf.pick(obs, None))
                for leaf in self.spec.observation.leaves
                if leaf.name != ACTION_MASK
            }
            reward, mask = np.array(reward), info.get(ACTION_MASK)
            obs, info = self.env.reset(options={"reset_mask": ended.copy()})
            if mask is not None and ACTION_MASK in info:
                info[ACTION_MASK][~ended] = mask[~ended]
        elif self.mode is AutoresetMode.SAME_STEP and ended.any():
            final = self._final_observations(info, ended)
        current = self._read(obs, info)
        self._step = Step(
            current, reward, terminated, truncated, first, previous.active, final and current | final, metrics
        )
        return self._step

    def _final_observations(self, info: Mapping[str, Any], ended: Any) -> Arrays:
        if "final_obs" not in info:
            raise CanterError(
                "A VectorEnv that resets in the same step must give info['final_obs'], as Gymnasium specifies."
            )
        given, final = info["final_obs"], {}
        for leaf in self.spec.observation.leaves:
            if leaf.name != ACTION_MASK:
                final[leaf.name] = np.zeros((self.num_envs, *leaf.shape), leaf.storage)
                by_slot = getattr(given, "dtype", None) == np.dtype(object)
                last = [leaf.pick(obs) for obs in given[ended]] if by_slot else leaf.pick(given, None)[ended]
                final[leaf.name][ended] = last
        return final

    def close(self) -> None:
        if self._members:
            self.env.unwrapped.envs = self._members
        if self._owned:
            self.env.close()
