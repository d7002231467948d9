"""Learning-rate schedules."""

import jax.numpy as jnp

from canter.core.types import Array


def linear(start: Array, end: Array | None, progress: Array) -> Array:
    """Without an `end`, it stays at `start`."""
    return start if end is None else start + (end - start) * jnp.clip(progress, 0.0, 1.0)


def linear_with_floor(start: Array, floor: Array, progress: Array) -> Array:
    """A line from `start` to zero that stops falling at `floor`."""
    return jnp.maximum(start * (1 - progress), jnp.minimum(floor, start))


def steer(rate: Array, *, kl: Array, target: Array, low: Array, high: Array) -> Array:
    """Lowers `rate` by a factor of 1.5 above twice the `target` KL, and raises it below half of it."""
    factor = jnp.where(kl > 2 * target, 1 / 1.5, jnp.where(kl < target / 2, 1.5, 1.0))
    return jnp.clip(rate * factor, low, high)


def geometric(start: Array, end: Array | None, progress: Array) -> Array:
    """From `start` to `end` by equal factors; constant without an `end`."""
    return start if end is None else start * (end / start) ** progress
