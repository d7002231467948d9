"""The base class of an env that is written in JAX."""

import abc
from collections.abc import Mapping
from typing import Any

import gymnasium

from canter.core.types import Array


class JaxEnv(abc.ABC):
    """One env as two pure functions. Canter batches them, resets episodes, and compiles them together with the learner.

    A state is any pytree of arrays. An action mask goes in the observation, under the key `action_mask`.
    """

    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    max_episode_steps: int | None = None
    max_divergence_rate: float = 0.0
    """The share of steps that may give a reward or observation that is not finite.

    Each is masked, and restarts its episode.
    """

    @abc.abstractmethod
    def reset(self, key: Array) -> tuple[Any, Any]:
        """The state and the observation at the start of an episode."""

    @abc.abstractmethod
    def step(self, state: Any, action: Any, key: Array) -> tuple[Any, Any, Array, Array, Array, Mapping[str, Array]]:
        """The next state, the observation, the reward, `terminated`, `truncated`, and scalars to sum over
        each episode."""

    def with_progress(self, state: Any, progress: Array) -> Any:
        """`state` once it has heard how far training has come, from 0 to 1. Called before each step."""
        return state
