"""A ring of rows for each slot, with every observation stored once."""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from canter.core.reduce import select
from canter.core.spaces import Spec
from canter.core.stream import transitions
from canter.core.types import Array, Trajectory
from canter.replay.priorities import DEPTH, SumTree

_NOWHERE = 2**31 - 1


class Rows(NamedTuple):
    """An observation and the transition that leaves it, whose outcome is always the next row.

    An episode's last observation is a row that is not `valid`, so a run of valid rows never crosses an ending.
    """

    obs: dict[str, Array]
    """Of a stack of frames, only the newest."""
    first: Array
    action: Array
    reward: Array
    valid: Array
    terminal: Array
    extras: Array | None
    """What the policy noted, for an algorithm that keeps it."""


class Batch(NamedTuple):
    """Sampled n-step transitions."""

    obs: dict[str, Array]
    action: Array
    reward: Array
    """The discounted sum of the rewards on the way to `next_obs`."""
    discount: Array
    """The weight of the value of `next_obs`; zero after a termination."""
    next_obs: dict[str, Array]
    valid: Array


def row_layout(spec: Spec, extras: int) -> Rows:
    """The shape and dtype of each field of one row."""
    obs = {
        leaf.name: jax.ShapeDtypeStruct(leaf.shape[spec.frame_stack > 1 :], leaf.storage)
        for leaf in spec.observation.leaves
    }
    flag = jax.ShapeDtypeStruct((), bool)
    return Rows(
        obs,
        flag,
        jax.ShapeDtypeStruct((spec.codec.size,), np.float32),
        jax.ShapeDtypeStruct((), np.float32),
        flag,
        flag,
        jax.ShapeDtypeStruct((extras,), np.float32) if extras else None,
    )


class Replay(eqx.Module):
    rows: Rows
    """The rings end to end: `[slots * length, ...]`."""
    head: Array
    """For each slot, how many rows came before its newest."""
    priorities: SumTree | None
    spec: Spec = eqx.field(static=True)
    length: int = eqx.field(static=True)

    @classmethod
    def create(cls, spec: Spec, slots: int, capacity: int, prioritized: bool, extras: int = 0) -> "Replay":
        size = capacity // slots * slots

        def allocate() -> "Replay":
            rows = jax.tree.map(lambda field: jnp.zeros((size, *field.shape), field.dtype), row_layout(spec, extras))
            return cls(
                rows, jnp.zeros(slots, jnp.int32), SumTree.create(size) if prioritized else None, spec, size // slots
            )

        return jax.jit(allocate)()

    def index(self, slot: Array, position: Array) -> Array:
        return slot * self.length + position % self.length

    def shifted(self, index: Array, offset: Array) -> Array:
        """The row `offset` steps later in the same slot."""
        return self.index(index // self.length, index + offset)

    def add(self, trajectory: Trajectory, rewards: Array) -> "Replay":
        """Appends a trajectory whose first row repeats the newest stored one, unless episodes were restarted."""
        steps, flow, slots = trajectory.steps, transitions(trajectory.steps), jnp.arange(len(self.head))
        frames = self.spec.frame_stack

        def newest(obs: dict[str, Array]) -> dict[str, Array]:
            return {name: value[:, :, -1] if frames > 1 else value for name, value in obs.items()}

        extras = None if self.rows.extras is None else trajectory.extras
        leaving = trajectory.action, rewards, flow.valid, flow.terminal, extras
        leaving = jax.tree.map(lambda x: jnp.concatenate([x, jnp.zeros_like(x[:1])]), leaving)
        new = Rows(newest(steps.obs), steps.first, *leaving)
        restarted = steps.first[0] & (self.head > 0) & ~self.rows.first[self.index(slots, self.head)]
        strides = jnp.concatenate([restarted[None].astype(jnp.int32), 1 + flow.replaced.astype(jnp.int32)])
        positions = self.head[None] + strides.cumsum(0)
        index = self.index(slots[None], positions)
        if self.spec.same_step:
            # Each last observation gets a row of its own.
            final = jax.tree.map(lambda x: x[1:], steps.final_obs)
            last = jax.tree.map(lambda x: jnp.zeros_like(x[1:]), new)._replace(obs=newest(final))
            new = jax.tree.map(lambda *parts: jnp.concatenate(parts), new, last)
            index = jnp.concatenate(
                [index, jnp.where(flow.replaced, self.index(slots[None], positions[1:] - 1), _NOWHERE)]
            )
        rows = jax.tree.map(lambda old, value: old.at[index].set(value, mode="drop"), self.rows, new)
        valid = new.valid
        if frames > 1:
            # The oldest rows have just lost the frames before them.
            orphans = self.index(slots[None], positions[-1:] + jnp.arange(1, frames)[:, None])
            rows = rows._replace(valid=rows.valid.at[orphans].set(False))
            index, valid = jnp.concatenate([index, orphans]), jnp.concatenate([valid, jnp.zeros(orphans.shape, bool)])
        if (tree := self.priorities) is not None:
            tree = tree.set(index.ravel(), jnp.where(valid.ravel(), tree.largest, 0.0))
        return dataclasses.replace(self, rows=rows, head=positions[-1], priorities=tree)

    def sample(self, key: Array, size: int, recency: Array = 0.0, importance: Array = 1.0) -> tuple[Array, Array]:
        """Row indices and their loss weights. Some rows may not be valid.

        Without priorities, a row's chance is its place in the ring, from 0 (oldest) to 1, to the power `recency`.
        With them, the weights undo the bias to the power `importance`.
        """
        if self.priorities is not None:
            index, priority = self.priorities.find(jax.random.uniform(key, (DEPTH, size)))
            weight = select(priority > 0, priority**-importance)
            return index, weight / jnp.maximum(weight.max(), 1e-30)
        which, when = jax.random.uniform(key, (2, size))
        slot = jnp.minimum((which * len(self.head)).astype(jnp.int32), len(self.head) - 1)
        stored = jnp.minimum(self.head[slot], self.length - 1)
        place = (when ** (1 / (1 + recency)) * stored.astype(jnp.float32)).astype(jnp.int32)
        return self.index(slot, self.head[slot] - stored + place), jnp.ones(size)

    def observations(self, index: Array) -> dict[str, Array]:
        """The observations at `index`, with their frames stacked as the env stacked them."""
        frames = self.spec.frame_stack
        if frames == 1:
            return {name: value[index] for name, value in self.rows.obs.items()}
        back = jnp.arange(frames)[None]
        starts = self.rows.first[self.shifted(index[:, None], -back)]
        age = jnp.where(starts, back, frames).min(-1, keepdims=True)
        stack = self.shifted(index[:, None], -jnp.minimum(back[:, ::-1], age))
        stacked = {name: value[stack] for name, value in self.rows.obs.items()}
        return jax.tree.map(lambda x: select(back[:, ::-1] <= age, x), stacked) if self.spec.zero_padded else stacked

    def sequence(self, index: Array, length: int) -> tuple[Array, Array]:
        """The `length` rows from each of `index` on, and which of them are transitions of the same episode."""
        rows = self.shifted(index[:, None], jnp.arange(length)[None])
        offsets = jnp.arange(length)[None]
        return rows, offsets < jnp.where(self.rows.valid[rows], length, offsets).min(-1, keepdims=True)

    def n_step(self, index: Array, steps: int, gamma: Array, step_cost: Array = 0.0) -> Batch:
        """Transitions of up to `steps` steps, which stop short at an ending and at the newest row.

        `step_cost` is taken off each reward.
        """
        rows, within = self.sequence(index, steps)
        taken = within.sum(-1)
        weights = gamma ** jnp.arange(steps, dtype=jnp.float32)[None]
        reward = select(within, (self.rows.reward[rows] - step_cost) * weights).sum(-1)
        discount = select(~(within & self.rows.terminal[rows]).any(-1), gamma ** taken.astype(jnp.float32))
        outcome = self.observations(self.shifted(index, taken))
        return Batch(self.observations(index), self.rows.action[index], reward, discount, outcome, within[:, 0])
