"""The simulators that step their own batch in C++: envpool and ale-py."""

import dataclasses
import os
import types
from collections.abc import Mapping
from typing import Any

import gymnasium

from canter.core.errors import CanterError
from canter.core.types import GAME_OVER, SCORE, Arrays
from canter.envs.serial import slot_seeds
from canter.envs.vector import VectorAdapter


class PoolEnv(VectorAdapter):
    """envpool fixes its seeds when it is built, so each reset builds a new pool.

    An env can take 50 ms to build, so the pool that only tells the spaces has just one.
    """

    def __init__(self, name: str, kwargs: Mapping[str, Any], num_envs: int, threads: int) -> None:
        if "seed" in kwargs:
            raise CanterError("envpool's envs take their seeds from the run's. Use --seed, not env_kwargs.seed.")
        if sizes := [key for key in ("num_envs", "batch_size") if key in kwargs]:
            raise CanterError(
                f"envpool steps all of the run's envs at once. Use --num-envs, not env_kwargs.{sizes[0]}."
            )
        # envpool can pin only to cores counted from an offset, and often leaves a core idle unless it does.
        owns_first_cores = hasattr(os, "sched_getaffinity") and os.sched_getaffinity(0) == set(range(threads))
        self._name = name
        self._settings = {
            "num_threads": threads,
            "thread_affinity_offset": 0 if owns_first_cores else -1,
            **kwargs,
        }
        super().__init__(self._build(0, 1))
        self.num_envs = num_envs

    def _build(self, seed: int, count: int) -> Any:
        import envpool

        whole = {"num_envs": count, "batch_size": count, "seed": slot_seeds(seed, count)}
        try:
            pool = envpool.make_gymnasium(self._name, **self._settings | whole)
        except (TypeError, ImportError) as error:
            raise CanterError(f"envpool cannot make {self._name}: {error}") from error
        return types.SimpleNamespace(
            num_envs=count,
            unwrapped=pool,
            autoreset_mode=gymnasium.vector.AutoresetMode.NEXT_STEP,
            single_observation_space=pool.observation_space,
            single_action_space=pool.action_space,
            spec=pool.spec.config,
            reset=lambda seed: pool.reset(),
            step=pool.step,
            close=pool.close,
        )

    def _start(self, seed: int) -> tuple[Any, Mapping[str, Any]]:
        self.env.close()
        self.env = self._build(seed, self.num_envs)
        return self.env.reset(seed)

    def _metrics(self, info: Mapping[str, Any]) -> Arrays:
        """Atari's rewards may be clipped, and its episodes may be single lives."""
        return {SCORE: info["reward"], GAME_OVER: info["terminated"]} if "lives" in info else {}


class AtariEnv(VectorAdapter):
    """Whole games with raw rewards, as ale-py reports no raw score once it clips.

    `agent.reward_clip` does the clipping.
    """

    def __init__(self, name: str, kwargs: Mapping[str, Any], num_envs: int, threads: int) -> None:
        if hidden := [key for key in ("reward_clipping", "episodic_life") if kwargs.get(key)]:
            raise CanterError(
                f"With env_kwargs.{hidden[0]}, ale-py hides the game's true score. "
                "Use agent.reward_clip, or --sim envpool."
            )
        settings = {"num_threads": threads, **kwargs, "reward_clipping": False}
        try:
            env = gymnasium.make_vec(name, num_envs, "vector_entry_point", **settings)
        except TypeError as error:
            raise CanterError(f"{name} cannot be made with env_kwargs={dict(kwargs)}: {error}") from error
        super().__init__(env)
        frames = self.spec.observation.leaves[0].shape[0]
        time_limit = kwargs.get("max_num_frames_per_episode", 108_000) // kwargs.get("frameskip", 4)
        self.spec = dataclasses.replace(self.spec, frame_stack=frames, zero_padded=True, time_limit=time_limit)
