"""A policy that follows one of several options, each with its own actions and its own chance of ending."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from canter.agents.actor_critic import StochasticPolicy
from canter.core.agent import Decision, Mode
from canter.core.types import Array, Percept
from canter.nets.heads import ActionHead
from canter.nets.layers import Linear
from canter.ops.distributions import Categorical, Gaussian, Hybrid

OPTION, PREVIOUS = -2, -1
"""The columns that follow a flat action: the option that took it, and the option before."""


def of_option(by_option: Array, option: Array) -> Array:
    """From values `[..., options]`, those of `option` `[...]`."""
    return jnp.where(option[..., None] == jnp.arange(by_option.shape[-1], dtype=option.dtype), by_option, 0.0).sum(-1)


class Options(NamedTuple):
    """As a distribution, it is that of the actions of the option being followed."""

    actions: tuple[Hybrid, ...]
    choice: Categorical
    ending_logits: Array

    @property
    def shares(self) -> Array:
        """The chance of choosing each option, as a constant."""
        return jax.lax.stop_gradient(jnp.exp(self.choice.log_probs[..., 0, :]))

    @property
    def continuous(self) -> Any:
        """Every option's Gaussian, end to end."""
        parts = [each.continuous for each in self.actions]
        return jax.tree.map(lambda *x: jnp.concatenate(x, -1), *parts) if isinstance(parts[0], Gaussian) else None

    def following(self, option: Array) -> Hybrid:
        def pick(*fields: Array) -> Array:
            return of_option(
                jnp.stack(fields, -1), option.reshape(option.shape + (1,) * (fields[0].ndim - option.ndim))
            )

        return jax.tree.map(pick, *self.actions)

    def sample(self, key: Array) -> Array:
        option_key, action_key = jax.random.split(key)
        option = self.choice.sample(option_key)
        return jnp.concatenate([self.following(option[..., 0]).sample(action_key), option, option], -1)

    def log_prob(self, action: Array) -> Array:
        return self.following(action[..., OPTION]).log_prob(action[..., :OPTION])

    def entropy(self) -> Array:
        return (self.shares * jnp.stack([each.entropy() for each in self.actions], -1)).sum(-1)

    def kl(self, other: "Options") -> Array:
        pairs = zip(self.actions, other.actions, strict=True)
        return (self.shares * jnp.stack([mine.kl(theirs) for mine, theirs in pairs], -1)).sum(-1)


class OptionHead(eqx.Module):
    heads: tuple[ActionHead, ...]
    choice: Linear
    ending: Linear

    def with_std(self, std: float) -> "OptionHead":
        return OptionHead(tuple(head.with_std(std) for head in self.heads), self.choice, self.ending)

    def __call__(self, features: Array, legal: Array | None = None) -> Options:
        choice = Categorical.create(self.choice(features), (len(self.heads),), None)
        return Options(tuple(head(features, legal) for head in self.heads), choice, self.ending(features))


class OptionPolicy(StochasticPolicy):
    """The carry's last column is the option. It is chosen anew when it ends, and when an episode starts."""

    def initial_carry(self, batch: int) -> Array:
        inner = super().initial_carry(batch)
        return np.zeros((batch, 1 + (0 if inner is None else inner.shape[1])), np.float32)

    def split_carry(self, carry: Array | None) -> tuple[Array | None, Array | None]:
        return super().split_carry(None if carry is None else carry[:, :-1])

    def __call__(self, carry: Array, percept: Percept, key: Array, mode: Mode) -> Decision:
        (options, memory), previous = self.read(carry, percept), carry[:, -1]
        ending_key, option_key, action_key = jax.random.split(key, 3)
        threshold = jax.random.logistic(ending_key, previous.shape) if mode == "sample" else 0.0
        fresh = options.choice.sample(option_key) if mode == "sample" else options.choice.mode()
        option = jnp.where(
            percept.first | (of_option(options.ending_logits, previous) > threshold), fresh[:, 0], previous
        )
        distribution = options.following(option)
        action = distribution.sample(action_key) if mode == "sample" else distribution.mode()
        carry = jnp.concatenate([*self.kept(memory, action), option[:, None]], -1)
        return Decision(carry, action, jnp.stack([distribution.log_prob(action), option, previous], -1))
