"""Distributions over flat actions. Every field of one has the batch as its leading axes."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from canter.ops.supports import expectation, two_hot

Batch = Float[Array, "*batch"]
Action = Float[Array, "*batch size"]

ILLEGAL = -1e30
"""The logit of an illegal choice: finite, so that its probability of zero times its log stays zero."""

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Gaussian(NamedTuple):
    mean: Action
    log_std: Action

    def mode(self) -> Action:
        return self.mean

    def sample(self, key: PRNGKeyArray) -> Action:
        return self.mean + jnp.exp(self.log_std) * jax.random.normal(key, self.mean.shape)

    def log_prob(self, action: Action) -> Batch:
        noise = (action - self.mean) * jnp.exp(-self.log_std)
        return (-0.5 * jnp.square(noise) - self.log_std - _HALF_LOG_TWO_PI).sum(-1)

    def entropy(self) -> Batch:
        return (self.log_std + 0.5 + _HALF_LOG_TWO_PI).sum(-1)

    def kl(self, other: "Gaussian") -> Batch:
        log_ratio = self.log_std - other.log_std
        distance = (self.mean - other.mean) * jnp.exp(-other.log_std)
        return (0.5 * (jnp.expm1(2 * log_ratio) + jnp.square(distance)) - log_ratio).sum(-1)

    def squash(self, noise: Action) -> tuple[Action, Batch]:
        """The tanh of the sample that standard normal `noise` gives, and its log-density."""
        sample = self.mean + jnp.exp(self.log_std) * noise
        log_slope = 2 * (math.log(2) - sample - jax.nn.softplus(-2 * sample))
        return jnp.tanh(sample), (-0.5 * jnp.square(noise) - self.log_std - _HALF_LOG_TWO_PI - log_slope).sum(-1)


class Categorical(NamedTuple):
    """Independent choices, padded with illegal entries to the size of the largest."""

    log_probs: Float[Array, "*batch choices largest"]

    @classmethod
    def create(
        cls, logits: Float[Array, "*batch total"], counts: tuple[int, ...], legal: Bool[Array, "*batch total"] | None
    ) -> "Categorical":
        """From the logits of all choices end to end."""
        if legal is not None:
            logits = jnp.where(legal, logits, ILLEGAL)
        if len(set(counts)) == 1:
            return cls(jax.nn.log_softmax(logits.reshape(*logits.shape[:-1], len(counts), counts[0])))
        offsets = np.arange(max(counts))
        exists = offsets < np.array(counts)[:, None]
        index = np.where(exists, (np.cumsum(counts) - counts)[:, None] + offsets, 0)
        return cls(jax.nn.log_softmax(jnp.where(exists, logits[..., index], ILLEGAL)))

    def mode(self) -> Action:
        return self.log_probs.argmax(-1).astype(jnp.float32)

    def sample(self, key: PRNGKeyArray) -> Action:
        return jax.random.categorical(key, self.log_probs).astype(jnp.float32)

    def log_prob(self, action: Action) -> Batch:
        chosen = action[..., None] == jnp.arange(self.log_probs.shape[-1], dtype=jnp.float32)
        return jnp.where(chosen, self.log_probs, 0.0).sum((-2, -1))

    def entropy(self) -> Batch:
        return -(jnp.exp(self.log_probs) * self.log_probs).sum((-2, -1))

    def kl(self, other: "Categorical") -> Batch:
        return (jnp.exp(self.log_probs) * (self.log_probs - other.log_probs)).sum((-2, -1))


class Binned(NamedTuple):
    """Continuous actions from even bins across ±1, with the density interpolated between neighbours."""

    bins: Categorical

    @property
    def _width(self) -> float:
        return 2 / (self.bins.log_probs.shape[-1] - 1)

    def mode(self) -> Action:
        return expectation(self.bins.log_probs, 1.0)

    def sample(self, key: PRNGKeyArray) -> Action:
        bin_key, offset_key = jax.random.split(key)
        index = self.bins.sample(bin_key)
        offset = jax.random.uniform(offset_key, (2, *index.shape)).sum(0) - 1  # triangular
        return (index + offset) * self._width - 1

    def log_prob(self, action: Action) -> Batch:
        # One extra bin on each side holds the outer slopes of the end bins.
        weights = two_hot(action, self.bins.log_probs.shape[-1] + 2, 1 + self._width)[..., 1:-1]
        return jnp.log((weights * jnp.exp(self.bins.log_probs)).sum(-1) / self._width + 1e-20).sum(-1)

    def entropy(self) -> Batch:
        """That of the choice of bins, as is `kl`."""
        return self.bins.entropy()

    def kl(self, other: "Binned") -> Batch:
        return self.bins.kl(other.bins)


class Hybrid(NamedTuple):
    """A continuous part and a discrete part, either of which may be absent."""

    continuous: Gaussian | Binned | None
    discrete: Categorical | None

    @property
    def _parts(self) -> list[Gaussian | Binned | Categorical]:
        return [part for part in self if part is not None]

    def mode(self) -> Action:
        return jnp.concatenate([part.mode() for part in self._parts], -1)

    def sample(self, key: PRNGKeyArray) -> Action:
        keys = [key] if len(self._parts) == 1 else list(jax.random.split(key))
        return jnp.concatenate([part.sample(key) for part, key in zip(self._parts, keys, strict=True)], -1)

    def log_prob(self, action: Action) -> Batch:
        split = action.shape[-1] - (0 if self.discrete is None else self.discrete.log_probs.shape[-2])
        pairs = zip(self, jnp.split(action, [split], -1), strict=True)
        return jnp.asarray(sum(part.log_prob(columns) for part, columns in pairs if part is not None))

    def entropy(self) -> Batch:
        return jnp.asarray(sum(part.entropy() for part in self._parts))

    def kl(self, other: "Hybrid") -> Batch:
        pairs: Any = zip(self._parts, other._parts, strict=True)
        return jnp.asarray(sum(mine.kl(theirs) for mine, theirs in pairs))
