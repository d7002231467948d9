"""Running mean and variance."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from canter.core import types
from canter.core.reduce import masked_mean


class Moments(NamedTuple):
    """Merged batch by batch as in Chan et al. (1979)."""

    mean: types.Array
    variance: types.Array
    count: types.Array
    """The samples seen, as a low and a high 32-bit word: float32 stalls at 2**24 and int32 wraps at 2**31."""

    @classmethod
    def create(cls, shape: tuple[int, ...] = ()) -> "Moments":
        return cls(np.zeros(shape, np.float32), np.ones(shape, np.float32), np.zeros(2, np.uint32))

    @property
    def seen(self) -> Float[Array, ""]:
        return self.count[0].astype(jnp.float32) + self.count[1].astype(jnp.float32) * 2.0**32

    @property
    def std(self) -> Array:
        return jnp.sqrt(self.variance + 1e-8)

    def update(self, values: Float[Array, "*batch_and_shape"], mask: Bool[Array, "*batch"]) -> "Moments":
        added = mask.sum(dtype=jnp.uint32)
        # The second pass takes out the rounding error that a large common offset leaves in the first.
        mean = masked_mean(values, mask)
        mean += masked_mean(values - mean, mask)
        variance = masked_mean(jnp.square(values - mean), mask)
        share = added.astype(jnp.float32) / jnp.maximum(self.seen + added.astype(jnp.float32), 1.0)
        shift = mean - self.mean
        low = self.count[0] + added
        return Moments(
            self.mean + share * shift,
            (1 - share) * (self.variance + share * jnp.square(shift)) + share * variance,
            jnp.stack([low, self.count[1] + (low < added).astype(jnp.uint32)]),
        )

    def normalize(self, values: Array) -> Array:
        return (values - self.mean) / self.std

    def denormalize(self, values: Array) -> Array:
        return values * self.std + self.mean
