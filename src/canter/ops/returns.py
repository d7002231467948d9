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


def outcome_values(next_values: Series, final_values: Series | None, flow: Transitions) -> Series:
    """The value of where each transition led: of the next row, or of the last observation that it replaced."""
    outcome = next_values if final_values is None else select(flow.replaced, final_values, next_values)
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


def vtrace(
    *,
    rewards: Series,
    values: Series,
    outcomes: Series,
    flow: Transitions,
    gamma: ArrayLike,
    decay: ArrayLike,
    ratio: Series,
    rho_cap: ArrayLike,
    trace_cap: ArrayLike,
) -> Estimate:
    """V-trace (Espeholt et al., 2018) with a lambda, `decay`. With every `ratio` and cap at 1, it is GAE."""
    errors, rho = rewards + gamma * outcomes - values, jnp.minimum(ratio, rho_cap)
    correction = _accumulate(rho * errors, gamma * decay * jnp.minimum(ratio, trace_cap), flow)
    later = select(~flow.ended, jnp.concatenate([correction[1:], jnp.zeros_like(correction[:1])]))
    return Estimate(select(flow.valid, rho * (errors + gamma * decay * later)), select(flow.valid, correction + values))


def discounted_sums(
    rewards: Float[Array, "time slots"], running: Float[Array, " slots"], flow: Transitions, gamma: ArrayLike
) -> tuple[Float[Array, " slots"], Float[Array, "time slots"]]:
    """The discounted sum of each episode's rewards so far, carried on from `running`."""

    def forwards(total: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        total = gamma * total + row[0]
        return select(row[1], total), total

    return jax.lax.scan(forwards, running, (select(flow.valid, rewards), flow.valid & ~flow.ended))
