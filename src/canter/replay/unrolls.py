"""Stretches of replay, with the targets of a model that is unrolled along them."""

from typing import NamedTuple

import jax.numpy as jnp

from canter.core.reduce import select
from canter.core.types import Array
from canter.replay.buffer import Replay


class Unroll(NamedTuple):
    """`[steps + 1, batch]` states and the `[steps, batch]` actions between them.

    After a termination the world stands still: it pays nothing and is worth nothing, whatever is done. After a time
    limit, and after the newest row, nothing is known.
    """

    obs: dict[str, Array]
    action: Array
    step_reward: Array
    extras: Array
    reward: Array
    """The discounted sum of the rewards on the way from each state to its `next_obs`."""
    discount: Array
    next_obs: dict[str, Array]
    acted: Array
    """Whether a real action was taken in each state."""
    known: Array
    """Whether each state's value, and the reward of the action that leaves it, are known."""

    @property
    def valid(self) -> Array:
        return self.acted[0]


def unroll(replay: Replay, index: Array, steps: int, n_step: int, gamma: Array) -> Unroll:
    rows, within = (x.T for x in replay.sequence(index, steps + n_step))
    length, terminal = within.sum(0)[None], (within & replay.rows.terminal[rows]).any(0)[None]
    rewards, offset = select(within, replay.rows.reward[rows]), jnp.arange(steps + 1)[:, None]
    start, end = jnp.minimum(offset, length), jnp.minimum(offset + n_step, length)

    def observations(offsets: Array) -> dict[str, Array]:
        flat = replay.observations(replay.shifted(index[None], offsets).ravel())
        return {name: value.reshape(*offsets.shape, *value.shape[1:]) for name, value in flat.items()}

    acted, actions = within[: steps + 1], select(within[:steps], replay.rows.action[rows[:steps]])
    assert replay.rows.extras is not None
    return Unroll(
        observations(start),
        select(acted[:-1], actions, jnp.roll(actions[:1], 1, axis=1)),  # past the end, a neighbour's serves as any
        rewards[:steps],
        select(acted, replay.rows.extras[rows[: steps + 1]]),
        sum(gamma**later * rewards[later : later + steps + 1] for later in range(n_step)),
        select(~(terminal & (end == length)), gamma ** (end - start).astype(jnp.float32)),
        observations(end),
        acted,
        acted | terminal,
    )


def value_prefixes(rewards: Array, steps: int) -> Array:
    """The running sum of `rewards` `[time, batch]`, which starts anew every `steps` steps."""
    return jnp.concatenate([rewards[start : start + steps].cumsum(0) for start in range(0, len(rewards), steps)])
