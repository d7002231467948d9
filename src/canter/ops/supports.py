"""Scalars as distributions over fixed bins."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Batch = Float[Array, "*batch"]
Bins = Float[Array, "*batch bins"]

_SLOPE = 0.001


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


def compress(values: Batch) -> Batch:
    """About the square root of large values (Pohlen et al., 2018)."""
    return jnp.sign(values) * (jnp.sqrt(jnp.abs(values) + 1) - 1) + _SLOPE * values


def expand(values: Batch) -> Batch:
    """The inverse of `compress`, in a form that keeps small values precise in float32."""
    size, slope = jnp.abs(values), 1 + 2 * _SLOPE
    root = 2 * size / (slope + jnp.sqrt(slope**2 + 4 * _SLOPE * size))
    return jnp.sign(values) * root * (root + 2)
