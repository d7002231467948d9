"""Scalars as distributions over fixed bins."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Batch = Float[Array, "*batch"]
Bins = Float[Array, "*batch bins"]


def symlog(values: Batch) -> Batch:
    return jnp.sign(values) * jnp.log1p(jnp.abs(values))


def symexp(values: Batch) -> Batch:
    return jnp.sign(values) * jnp.expm1(jnp.abs(values))


def two_hot(values: Batch, bins: int, limit: float) -> Bins:
    """Weights on the two nearest of `bins` even steps across ±`limit`, whose mean is the clipped value."""
    position = (jnp.clip(values, -limit, limit) / limit + 1) * (bins - 1) / 2
    return jnp.maximum(1 - jnp.abs(position[..., None] - jnp.arange(bins, dtype=jnp.float32)), 0.0)


def expectation(logits: Bins, limit: float) -> Batch:
    """The mean of a distribution over the bins of `two_hot`."""
    return jax.nn.softmax(logits) @ jnp.linspace(-limit, limit, logits.shape[-1])
