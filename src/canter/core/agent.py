"""What a runner may ask of a learning algorithm."""

import abc
from typing import Any, Literal, NamedTuple, Self

import equinox as eqx
import numpy as np

from canter.core.spaces import ActionCodec, Group, Spec
from canter.core.types import Array, Clock, Percept, Trajectory

Mode = Literal["sample", "deterministic"]


class Decision(NamedTuple):
    carry: Array | None
    action: Array
    """Flat actions `[batch, size]`, for `Policy.codec` to decode."""
    extras: Array
    """`[batch, n]`, handed to the learner as `Trajectory.extras`."""


class Policy(eqx.Module):
    """Weights and normaliser together: the one object behind collection, evaluation and `predict`."""

    spec: Spec = eqx.field(static=True)

    @property
    @abc.abstractmethod
    def inputs(self) -> tuple[str, ...]:
        """The names of the observations that it reads."""

    @property
    def codec(self) -> ActionCodec:
        return self.spec.codec

    def initial_carry(self, batch: int) -> Array | None:
        """The memory `[batch, n]` before any episode, if there is any."""
        return None

    def for_group(self, group: Group) -> "Policy":
        """The part that acts for one group of a team."""
        return self

    def without_search(self) -> Self:
        """For a policy that plans, its network's first guess. It has the same arrays."""
        return self

    @abc.abstractmethod
    def __call__(self, carry: Array | None, percept: Percept, key: Array, mode: Mode) -> Decision: ...


class State(NamedTuple):
    """All that an agent has learned. `learn` may reuse its buffers, so keep no reference into it."""

    learner: Any
    replay: Any = None


class Learner(eqx.Module):
    """An algorithm as pure functions. Its `float` fields are traced, so changing one never recompiles."""

    @property
    @abc.abstractmethod
    def horizon(self) -> int:
        """The steps that each slot takes between calls of `learn`."""

    @abc.abstractmethod
    def init(self, spec: Spec, slots: int, rng: np.random.Generator) -> State: ...

    @abc.abstractmethod
    def policy(self, state: State) -> Policy: ...

    @abc.abstractmethod
    def learn(self, state: State, trajectory: Trajectory, clock: Clock, key: Array) -> tuple[State, dict[str, Array]]:
        """One whole update, and its diagnostics."""
