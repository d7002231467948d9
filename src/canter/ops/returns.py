"""Advantage and return estimators. Time is the leading axis."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from canter.core.reduce import select
from canter.core.stream import Transitions

Series = Float[Array, "time slots heads"]


class Estimate(NamedTuple):
    advantage: Series
    target: Series
    """What the value function should have predicted."""


def outcome_values(
    values: Float[Array, "time+1 slots heads"], final_values: Series | None, flow: Transitions
) -> Series:
    """The value of where each transition led.

    A time limit bootstraps from the true last observation, or from the one before where that is hidden.
    """
    outcome = select(flow.replaced, values[:-1] if final_values is None else final_values, values[1:])
    return select(flow.valid & ~flow.terminal, outcome)


def _accumulate(errors: Series, decay: ArrayLike, flow: Transitions) -> Series:
    """Sums of later `errors`, each step further weighted by `decay`, within one episode."""

    def backwards(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        total = row[0] + row[1] * later
        return total, total

    decay = select(flow.valid & ~flow.ended, jnp.broadcast_to(decay, errors.shape))
    return jax.lax.scan(backwards, jnp.zeros_like(errors[0]), (select(flow.valid, errors), decay), reverse=True)[1]


def gae(
    *, rewards: Series, values: Series, outcomes: Series, flow: Transitions, gamma: ArrayLike, decay: ArrayLike
) -> Estimate:
    """Generalised advantage estimation (Schulman et al., 2016); `decay` is its lambda."""
    advantage = _accumulate(rewards + gamma * outcomes - values, gamma * decay, flow)
    return Estimate(advantage, select(flow.valid, advantage + values))


def discounted_sums(
    rewards: Float[Array, "time slots"], running: Float[Array, " slots"], flow: Transitions, gamma: ArrayLike
) -> tuple[Float[Array, " slots"], Float[Array, "time slots"]]:
    """The discounted sum of each episode's rewards so far, carried on from `running`."""

    def forwards(total: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        total = gamma * total + row[0]
        return select(row[1], total), total

    return jax.lax.scan(forwards, running, (select(flow.valid, rewards), flow.valid & ~flow.ended))
