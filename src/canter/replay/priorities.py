"""Sampling in proportion to priority (Schaul et al., 2016)."""

import math
from typing import NamedTuple

import jax.numpy as jnp

from canter.core.types import Array

DEPTH = 4
"""A wide tree of fixed depth takes a few vector operations, whatever its size."""


class SumTree(NamedTuple):
    levels: tuple[Array, ...]
    """From the root's children down to the priorities themselves, each `[nodes, children]`."""
    largest: Array
    """The highest priority so far, which new rows are given."""

    @classmethod
    def create(cls, size: int) -> "SumTree":
        width = max(2, math.ceil(size ** (1 / DEPTH)))
        return cls(tuple(jnp.zeros((width**level, width)) for level in range(DEPTH)), jnp.ones(()))

    def set(self, index: Array, priorities: Array) -> "SumTree":
        """Sums are recomputed rather than adjusted, so rounding never builds up. An index past the end is ignored."""
        width, levels, values = self.levels[0].size, [], priorities
        for level in reversed(self.levels):
            index, child = jnp.divmod(index, width)
            levels.append(level.at[index, child].set(values, mode="drop"))
            values = levels[-1].at[index].get(mode="clip").sum(-1)
        return SumTree(tuple(reversed(levels)), jnp.maximum(self.largest, priorities.max()))

    def find(self, uniform: Array) -> tuple[Array, Array]:
        """The rows that `uniform` `[DEPTH, batch]` picks, and their priorities."""
        width = self.levels[0].size
        index = jnp.zeros(uniform.shape[1], jnp.int32)
        for level, fraction in zip(self.levels, uniform, strict=True):
            children = level[index]
            sums = children @ jnp.triu(jnp.ones((width, width)))
            index = index * width + ((sums > fraction[:, None] * sums[:, -1:]) & (children > 0)).argmax(-1)
        return index, self.levels[-1][jnp.divmod(index, width)]
