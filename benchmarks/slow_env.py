"""A pure-Python env that computes for about half a millisecond a step."""

import math
from typing import Any

import gymnasium
from gymnasium.envs.classic_control import PendulumEnv


class SlowPendulum(PendulumEnv):
    def step(self, action: Any) -> Any:
        sum(math.sin(index) for index in range(12_000))
        return super().step(action)


gymnasium.register("SlowPendulum-v0", SlowPendulum, max_episode_steps=200)
