"""The networks of the policy-gradient methods."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from canter.agents.base import policy_inputs
from canter.core.agent import Decision, Mode, Policy
from canter.core.reduce import select
from canter.core.spaces import ACTION_MASK, ActionCodec, Spec
from canter.core.types import Array, Percept
from canter.nets.encoder import Normalizer, one_hot
from canter.nets.heads import ActionHead, ValueHead
from canter.nets.trunk import Features, Inputs, Trunk
from canter.ops.distributions import Hybrid
from canter.ops.supports import symlog


class Actor(NamedTuple):
    trunk: Trunk
    head: ActionHead


class Critic(NamedTuple):
    trunk: Trunk | None
    """Without one, the head reads the actor's features."""
    head: ValueHead


class Carries(NamedTuple):
    actor: Array | None
    critic: Array | None


class Outputs(NamedTuple):
    distribution: Hybrid
    value_features: Array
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

    @property
    def inputs(self) -> tuple[str, ...]:
        return policy_inputs(self.actor.trunk.names, self.spec)

    @property
    def codec(self) -> ActionCodec:
        return ActionCodec(self.spec.action, self.rescale)

    def initial_carry(self, batch: int) -> Array | None:
        size = self.actor.trunk.carry_size + self.feedback * self.spec.codec.size
        return np.zeros((batch, size), np.float32) if size else None

    def split_carry(self, carry: Array | None) -> tuple[Array | None, Array | None]:
        """The trunk's memory and the last action."""
        size = self.actor.trunk.carry_size
        if carry is None:
            return None, None
        return carry[:, :size] if size else None, carry[:, size:] if self.feedback else None

    def __call__(self, carry: Array | None, percept: Percept, key: Array, mode: Mode) -> Decision:
        memory, last_action = self.split_carry(carry)
        obs = {name: value[None] for name, value in self.normalizer(percept.obs).items()}
        feedback = (
            encode_feedback(self.spec, last_action, percept.reward, percept.first)[None] if self.feedback else None
        )
        features = self.actor.trunk(Inputs(obs, percept.first[None], feedback), memory)
        distribution = self.actor.head(features.values[0], percept.obs.get(ACTION_MASK))
        action = distribution.sample(key) if mode == "sample" else distribution.mode()
        kept = ([] if features.carries is None else [features.carries[0]]) + [action] * self.feedback
        return Decision(jnp.concatenate(kept, -1) if kept else None, action, distribution.log_prob(action)[:, None])
