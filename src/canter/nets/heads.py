"""From features to action distributions and values."""

import math
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from canter.core.errors import CanterError
from canter.core.spaces import ActionCodec
from canter.core.types import Array
from canter.nets.layers import Linear
from canter.nets.settings import Network
from canter.ops.distributions import Binned, Categorical, Gaussian, Hybrid
from canter.ops.losses import value_error
from canter.ops.supports import expectation, symexp, symlog, two_hot

StdKind = Literal["exp", "softplus", "bounded"]


class Std(eqx.Module):
    """Maps an unconstrained number to a log standard deviation."""

    kind: StdKind = eqx.field(static=True)
    limits: tuple[float, float] = eqx.field(static=True)

    def __call__(self, raw: Array) -> Array:
        low, high = map(math.log, self.limits)
        if self.kind == "bounded":
            return low + (high - low) * jax.nn.sigmoid(raw)
        return jnp.clip(raw, -20, 10) if self.kind == "exp" else jnp.log(jax.nn.softplus(raw) + 1e-8)

    def inverse(self, std: float) -> float:
        low, high = self.limits
        if self.kind == "bounded":
            if not low < std < high:
                raise CanterError(f"A std of {std:g} is not strictly within agent.std_limits, {list(self.limits)}.")
            return math.log(math.log(std / low) / math.log(high / std))
        return math.log(std) if self.kind == "exp" else std + math.log(-math.expm1(-std))


class ActionHead(eqx.Module):
    """One dense layer for continuous parameters and logits together."""

    linear: Linear
    raw_std: Array | None
    """The state-independent std; without it, `linear` gives one for each state."""
    std: Std
    continuous: int = eqx.field(static=True)
    counts: tuple[int, ...] = eqx.field(static=True)
    bins: int | None = eqx.field(static=True)

    @classmethod
    def create(
        cls,
        inputs: int,
        codec: ActionCodec,
        settings: Network,
        rng: np.random.Generator,
        *,
        std: Std,
        state_dependent: bool,
        bins: int | None = None,
    ) -> "ActionHead":
        outputs = codec.continuous * (bins or 1 + state_dependent) + sum(codec.counts)
        raw_std = np.zeros(codec.continuous, np.float32) if codec.continuous and not (bins or state_dependent) else None
        return cls(
            Linear.head(inputs, outputs, rng, settings, 0.01), raw_std, std, codec.continuous, codec.counts, bins
        )

    def with_std(self, std: float) -> "ActionHead":
        """This head with the same means, and a std of `std` in every state."""
        raw = self.std.inverse(std)
        if self.raw_std is not None:
            return eqx.tree_at(lambda head: head.raw_std, self, np.full(self.continuous, raw, np.float32))
        weight, bias = np.array(self.linear.weight), np.array(self.linear.bias)
        if not self.bins:
            columns = slice(self.continuous, 2 * self.continuous)
            weight[:, columns], bias[columns] = 0, raw
        return eqx.tree_at(lambda head: head.linear, self, Linear(weight, bias))

    def __call__(self, features: Array, legal: Array | None = None) -> Hybrid:
        outputs = self.linear(features)
        parameters, logits = jnp.split(outputs, [outputs.shape[-1] - sum(self.counts)], -1)
        continuous: Gaussian | Binned | None = None
        if self.continuous and self.bins:
            continuous = Binned(Categorical.create(parameters, (self.bins,) * self.continuous, None))
        elif self.continuous:
            mean, raw = jnp.split(parameters, 2, -1) if self.raw_std is None else (parameters, self.raw_std)
            continuous = Gaussian(mean, jnp.broadcast_to(self.std(raw), mean.shape))
        return Hybrid(continuous, Categorical.create(logits, self.counts, legal) if self.counts else None)


class ValueHead(eqx.Module):
    """A value for each reward: a number, or two-hot bins over its symlog."""

    linear: Linear
    heads: int = eqx.field(static=True)
    bins: int | None = eqx.field(static=True)

    def __init__(self, inputs: int, heads: int, bins: int | None, settings: Network, rng: np.random.Generator) -> None:
        self.linear = Linear.head(inputs, heads * (bins or 1), rng, settings, 0.0 if bins else 0.1)
        self.heads, self.bins = heads, bins

    def __call__(self, features: Array) -> Array:
        if self.bins is None:
            return self.linear(features)
        return symexp(expectation(self._logits(features), _SYMLOG_LIMIT))

    def loss(self, features: Array, *, target: Array, old: Array, clip: Array | None) -> Array:
        if self.bins is None:
            return value_error(value=self(features), target=target, old=old, clip=clip).sum(-1)
        weights = two_hot(symlog(target), self.bins, _SYMLOG_LIMIT)
        return -(weights * jax.nn.log_softmax(self._logits(features))).sum((-2, -1))

    def _logits(self, features: Array) -> Array:
        return self.linear(features).reshape(*features.shape[:-1], self.heads, self.bins)


_SYMLOG_LIMIT = 12.0  # values up to 160,000
