"""Per-sample losses."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

Batch = Float[Array, "*batch"]


def clipped_surrogate(*, ratio: Batch, advantage: Batch, clip: ArrayLike, smooth: bool = False) -> Batch:
    """PPO's loss (Schulman et al., 2017). The smooth clip is a sigmoid with the hard clip's range and slope."""
    if smooth:
        clipped = 1 - clip + 2 * clip * jax.nn.sigmoid(2 * (ratio - 1) / clip)
    else:
        clipped = jnp.clip(ratio, 1 - clip, 1 + clip)
    return -jnp.minimum(ratio * advantage, clipped * advantage)


def value_error(*, value: Batch, target: Batch, old: Batch, clip: ArrayLike | None) -> Batch:
    """Half the squared error; with `clip`, the worse of that and the same for a value held near `old`."""
    error = jnp.square(value - target)
    if clip is not None:
        error = jnp.maximum(error, jnp.square(old + jnp.clip(value - old, -1 * clip, clip) - target))
    return 0.5 * error


def bounds_excess(mean: Float[Array, "*batch actions"], limit: ArrayLike) -> Batch:
    """The squared distance by which action means lie outside ±`limit`."""
    return jnp.square(jnp.maximum(jnp.abs(mean) - limit, 0.0)).sum(-1)


def quantile_error(*, quantiles: Float[Array, "*batch n"], targets: Float[Array, "*batch m"]) -> Batch:
    """The quantile Huber loss (Dabney et al., 2018), or half the squared error for a single value."""
    count = quantiles.shape[-1]
    errors = targets[..., None, :] - quantiles[..., :, None]
    if count == 1:
        return 0.5 * jnp.square(errors).mean((-2, -1))
    levels = ((jnp.arange(count, dtype=jnp.float32) + 0.5) / count)[:, None]
    size = jnp.abs(errors)
    huber = jnp.where(size < 1, 0.5 * jnp.square(errors), size - 0.5)
    return (jnp.where(errors < 0, 1 - levels, levels) * huber).mean((-2, -1))
