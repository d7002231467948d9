"""The networks of the policy-gradient methods."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from canter.agents.base import policy_inputs
from canter.core.agent import Decision, Mode, Policy
from canter.core.reduce import select
from canter.core.spaces import ACTION_MASK, ActionCodec, Spec
from canter.core.types import Array, Percept
from canter.nets.encoder import Normalizer, one_hot
from canter.nets.heads import ValueHead
from canter.nets.trunk import Features, Inputs, Trunk
from canter.ops.supports import symlog


class Actor(NamedTuple):
    trunk: Trunk
    head: Any
    """An `ActionHead`, or something else that gives a distribution."""
    value: ValueHead | None = None
    """Learns values beside a separate critic, only to shape the trunk's features."""


class Critic(NamedTuple):
    trunk: Trunk | None
    """Without one, the head reads the actor's features."""
    head: ValueHead


class Carries(NamedTuple):
    actor: Array | None
    critic: Array | None


class Outputs(NamedTuple):
    distribution: Any
    value_features: Array
    actor_features: Array
    carries: Carries
    """The memories after each row."""
    auxiliary_loss: Array


class ActorCritic(NamedTuple):
    actor: Actor
    critic: Critic

    def __call__(self, inputs: Inputs, carries: Carries) -> Outputs:
        acting = self.actor.trunk(inputs, carries.actor)
        valuing = self.critic.trunk(inputs, carries.critic) if self.critic.trunk else Features(acting.values, None, 0.0)
        return Outputs(
            self.actor.head(acting.values, inputs.obs.get(ACTION_MASK)),
            valuing.values,
            acting.values,
            Carries(acting.carries, valuing.carries),
            acting.auxiliary_loss + valuing.auxiliary_loss,
        )


def feedback_size(spec: Spec) -> int:
    return spec.codec.continuous + sum(spec.codec.counts) + spec.reward_size


def encode_feedback(spec: Spec, action: Array, reward: Array, first: Array) -> Array:
    """The action and the raw reward that led to each row, or zeros where an episode starts."""
    continuous, choices = jnp.split(action, [spec.codec.continuous], -1)
    parts = [continuous, symlog(reward.reshape(*first.shape, -1))]
    if spec.codec.counts:
        parts.append(one_hot(choices, spec.codec.counts))
    return select(~first, jnp.concatenate(parts, -1))


class StochasticPolicy(Policy):
    """Samples from an actor's distribution.

    Its carry is the trunk's memory and then, if it is fed back, the last action.
    """

    normalizer: Normalizer
    actor: Actor
    feedback: bool = eqx.field(static=True)
    rescale: bool = eqx.field(static=True)
    limit: float | None = eqx.field(static=True)

    @property
    def inputs(self) -> tuple[str, ...]:
        return policy_inputs(self.actor.trunk.names, self.spec)

    @property
    def codec(self) -> ActionCodec:
        return ActionCodec(self.spec.action, self.rescale, self.limit)

    def initial_carry(self, batch: int) -> Array | None:
        size = self.actor.trunk.carry_size + self.feedback * self.spec.codec.size
        return np.zeros((batch, size), np.float32) if size else None

    def split_carry(self, carry: Array | None) -> tuple[Array | None, Array | None]:
        """The trunk's memory and the last action."""
        size = self.actor.trunk.carry_size
        if carry is None:
            return None, None
        return carry[:, :size] if size else None, carry[:, size:] if self.feedback else None

    def read(self, carry: Array | None, percept: Percept) -> tuple[Any, Array | None]:
        """The distribution of actions, and the trunk's next memory."""
        memory, last_action = self.split_carry(carry)
        feedback = encode_feedback(self.spec, last_action, percept.reward, percept.first) if self.feedback else None
        one_row = jax.tree.map(lambda x: x[None], Inputs(self.normalizer(percept.obs), percept.first, feedback))
        features = jax.tree.map(lambda x: x[0], self.actor.trunk(one_row, memory))
        return self.actor.head(features.values, percept.obs.get(ACTION_MASK)), features.carries

    def kept(self, memory: Array | None, action: Array) -> list[Array]:
        """The parts of the next carry."""
        return ([] if memory is None else [memory]) + [action] * self.feedback

    def __call__(self, carry: Array | None, percept: Percept, key: Array, mode: Mode) -> Decision:
        distribution, memory = self.read(carry, percept)
        action = distribution.sample(key) if mode == "sample" else distribution.mode()
        kept = self.kept(memory, action)
        return Decision(jnp.concatenate(kept, -1) if kept else None, action, distribution.log_prob(action)[:, None])
