"""Masked reductions."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool


def select(mask: Bool[Array, "*batch"], chosen: ArrayLike, otherwise: ArrayLike = 0) -> Array:
    """`chosen` where `mask` holds, with `mask` matched to the leading axes.

    Masking is always by selection, because zero times NaN is NaN.
    """
    chosen = jnp.asarray(chosen)
    return jnp.where(mask.reshape(mask.shape + (1,) * (chosen.ndim - mask.ndim)), chosen, otherwise)


def masked_mean(values: Array, mask: Bool[Array, "*batch"]) -> Array:
    """The mean over the axes of `mask`, and zero if nothing is selected."""
    total = select(mask, values).sum(tuple(range(mask.ndim)))
    return total / jnp.maximum(mask.sum(dtype=jnp.float32), 1.0)


def masked_variance(values: Array, mask: Bool[Array, "*batch"]) -> Array:
    return masked_mean(jnp.square(values - masked_mean(values, mask)), mask)
