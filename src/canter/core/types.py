"""The data that flows between simulators, runners and agents."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from canter.core.spaces import Spec

Array = Any
"""A NumPy array on the host and a JAX array inside compiled code."""

Arrays = dict[str, npt.NDArray[Any]]

SCORE = "score"
"""The `info` key of the raw reward, where it differs from the reward that the env hands out."""
GAME_OVER = "game_over"
"""The `info` key that ends a scored game, where one game spans several episodes."""


class Step(NamedTuple):
    """One row of the stream: what each slot of a simulator saw on arriving in a state.

    Every array's leading axis is the slot. An episode's last observation is normally a row of its own,
    and the next row is marked `first`. A simulator that resets within the ending step marks one row as
    both. A `first` row that follows no ending abandons the episode before it.
    """

    obs: dict[str, Array]
    reward: Array
    """`[slots]`, or `[slots, reward_size]`."""
    terminated: Array
    truncated: Array
    first: Array
    active: Array
    """Whether anyone occupies the slot."""
    final_obs: dict[str, Array] | None = None
    """The true last observation of rows that both end an episode and start one. Where a simulator hides it, the
    collector puts the observation before in its place."""
    info: Mapping[str, Array] = {}
    """The env's own metrics, which are summed over each episode."""


class Percept(NamedTuple):
    """The part of a `Step` that a policy reads."""

    obs: dict[str, Array]
    first: Array
    reward: Array


class Trajectory(NamedTuple):
    """A time-major stretch of the stream: T + 1 rows and the T actions between them."""

    steps: Step
    action: Array
    """Flat actions as sampled, before clipping."""
    extras: Array
    """What the acting policy noted for the learner, such as log-probabilities."""
    carry: Array | None
    """The policy's memory before the first row."""


class Clock(NamedTuple):
    """How far training has come."""

    progress: Array
    """From 0 at the start to 1 at the step budget."""
    env_steps: Array


class HostEnv(abc.ABC):
    """A batch of simulations that is stepped from Python and resets itself."""

    spec: Spec
    num_envs: int
    """The number of slots, which in a team is one for each agent of each env."""
    has_opponent = False
    opponent: Any = None
    """In a two-player game, who plays the other seat. It may be replaced by one with the same kind of memory."""

    @abc.abstractmethod
    def reset(self, seed: int) -> Step:
        """Start an episode in every slot. Different seeds share no random stream."""

    @abc.abstractmethod
    def step(self, action: Arrays) -> Step:
        """Advance every slot. The arrays returned need only stay valid until the next call."""

    def set_progress(self, progress: float) -> None:  # noqa: B027
        """Hear how far training has come, from 0 to 1."""

    def save(self) -> Arrays:
        """Copies of whatever state can be saved."""
        return {}

    def restore(self, saved: Arrays) -> bool:
        """Take back what `save` gave, after a `reset`. Returns whether episodes go on where they were."""
        return False

    def metrics(self) -> dict[str, float]:
        """Counters of the simulator itself."""
        return {}

    def render(self) -> Array | None:
        """An RGB picture of the first env, if the simulator can draw one."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release threads, processes and windows."""


def first_step(obs: dict[str, Array], num_envs: int, reward_size: int = 1) -> Step:
    """The row that a reset gives."""
    no, yes = np.zeros(num_envs, bool), np.ones(num_envs, bool)
    return Step(obs, np.zeros((num_envs, reward_size) if reward_size > 1 else num_envs), no, no, yes, yes)


def join_steps(parts: Sequence[Step], axis: int) -> Step:
    """The slots of several batches, which lie along `axis`. A metric that one lacks counts as zero there."""

    def join(fields: Sequence[Any]) -> Any:
        if isinstance(fields[0], Mapping):
            return {name: join([field[name] for field in fields]) for name in fields[0]}
        return None if fields[0] is None else np.concatenate(fields, axis)

    names = {name: None for part in parts for name in part.info}
    filled = [
        part._replace(info={name: part.info.get(name, np.zeros(part.first.shape)) for name in names}) for part in parts
    ]
    return Step(*map(join, zip(*filled, strict=True)))


def under(prefix: str, arrays: Arrays) -> Arrays:
    """The arrays whose names start with `prefix`, named without it."""
    return {name.removeprefix(prefix): value for name, value in arrays.items() if name.startswith(prefix)}


class Dense:
    """Marks a layer with a `weight` `[inputs, outputs]` and a `bias`, for optimisers that treat the two together."""
