"""Soft actor-critic (Haarnoja et al., 2018), and its discrete form (Christodoulou, 2019)."""

import dataclasses
import itertools
import math
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

from canter.agents.actor_critic import Actor
from canter.agents.base import WithCritic, policy_inputs
from canter.agents.off_policy import OffPolicyState, QLearning, Rate, Update
from canter.core.agent import Decision, Mode, Policy, State
from canter.core.errors import CanterError
from canter.core.parallel import when
from canter.core.reduce import masked_mean
from canter.core.settings import Between, Count, Fraction, NonNegative, Positive
from canter.core.spaces import ACTION_MASK, Spec
from canter.core.types import Array, Percept
from canter.nets.critics import Critics, at_choice
from canter.nets.encoder import Normalizer, Observations
from canter.nets.heads import ActionHead, Std
from canter.nets.settings import Network
from canter.nets.trunk import Trunk
from canter.ops.distributions import ILLEGAL, Categorical, Gaussian
from canter.ops.losses import quantile_error
from canter.optim import schedules
from canter.replay.buffer import Batch

INITIAL_STD = 0.85
"""After tanh this is close to uniform, so the untrained policy is the warm-up's random one."""


class Networks(NamedTuple):
    actor: Actor
    critics: Critics
    targets: Critics
    log_temperature: Array
    average: Actor | None
    """A running average of the actor. Where there is one, it acts."""


class SoftValue(NamedTuple):
    value: Array
    """The policy's value with its entropy bonus, `[batch, quantiles]`."""
    entropy: Array
    excess_entropy: Array
    """How far the entropy is above its target."""
    auxiliary_loss: Array


def distribution_of(actor: Actor, obs: Observations) -> tuple[Gaussian | Categorical, Array]:
    """The policy, before tanh if it is continuous, and the auxiliary loss."""
    features, auxiliary_loss = actor.trunk.of_batch(obs)
    continuous, discrete = actor.head(features, obs.get(ACTION_MASK))
    return continuous or discrete, auxiliary_loss


class SquashedPolicy(Policy):
    normalizer: Normalizer
    actor: Actor
    exploration: Array | None
    """Multiplies the std of sampled actions."""

    @property
    def inputs(self) -> tuple[str, ...]:
        return policy_inputs(self.actor.trunk.names, self.spec)

    def __call__(self, carry: None, percept: Percept, key: Array, mode: Mode) -> Decision:
        distribution, _ = distribution_of(self.actor, self.normalizer(percept.obs))
        if self.exploration is not None and isinstance(distribution, Gaussian):
            distribution = distribution._replace(log_std=distribution.log_std + jnp.log(self.exploration))
        action = distribution.sample(key) if mode == "sample" else distribution.mode()
        return Decision(None, jnp.tanh(action) if isinstance(distribution, Gaussian) else action, action[:, :0])


class SAC(WithCritic, QLearning):
    diagnostics: ClassVar = ("critic_loss", "value", "entropy", "temperature", "gradient_norm")

    critics: Annotated[int, Between(1, 32)] = 2
    """How many critics are trained."""
    pessimism: NonNegative | None = None
    """1 values an action by the lower of two critics, averaged over all pairs; 0 by the critics' mean. By default 1 for
    continuous actions, and 0 for discrete ones, where caution keeps the policy to the states that it knows."""
    critic_network: Network = Network(hidden=(128, 128), activation="relu")
    """The network of each critic. They share one encoder."""
    actor_every: Count = 2
    """The critic updates for each update of the actor and the temperature."""
    acting_rate: Rate | None = None
    """Act with a running average of the actor, which moves this far towards it at each update. Less is steadier."""
    final_exploration: Positive | None = None
    """Collect with a share of the policy's std that moves from 1 to this by the step budget. The critics still value
    the full std, so the policy keeps a margin for error."""
    temperature: Positive = 0.002
    """The weight of the entropy, or its first value if it is learned."""
    learn_temperature: bool = True
    """Steer the temperature so that the entropy meets its target."""
    temperature_learning_rate: Positive = 1e-3
    """Adam's rate for the log of the temperature."""
    target_entropy: float = -0.5
    """The entropy to aim for in each dimension of a continuous action, scaled to ±1."""
    final_target_entropy: float | None = None
    """Move `target_entropy` linearly to this value by the step budget."""
    target_entropy_share: Fraction = 0.7
    """The entropy to aim for with discrete actions, as a share of the most that the legal ones allow."""
    final_target_entropy_share: Fraction | None = 0.1
    """Move `target_entropy_share` linearly to this value by the step budget."""
    std_limits: tuple[Positive, Positive] = eqx.field(static=True, default=(0.005, 2.0))
    """The range of the std before tanh."""

    network: Network = Network(activation="relu")
    recency: NonNegative = 1.0

    def resolve(self, spec: Spec, slots: int) -> Self:
        codec = spec.codec
        if len(codec.counts) + bool(codec.continuous) > 1:
            raise CanterError(
                "SAC takes continuous actions or one Discrete action, and this env has several kinds or choices. "
                "Use --algo ppo."
            )
        self.require_bounds(spec)
        pessimism = float(bool(codec.continuous)) if self.pessimism is None else self.pessimism
        return dataclasses.replace(super().resolve(spec, slots), pessimism=pessimism)

    def init_networks(self, spec: Spec, rng: np.random.Generator) -> Networks:
        trunk, std = Trunk(self.actor_leaves(spec), self.network, rng), Std("bounded", self.std_limits)
        head = ActionHead.create(trunk.size, spec.codec, self.network, rng, std=std, state_dependent=True)
        critics = Critics(
            self.critic_leaves(spec), spec.codec, self.critic_network, rng, count=self.critics, quantiles=self.quantiles
        )
        actor = Actor(trunk, head.with_std(INITIAL_STD))
        average = None if self.acting_rate is None else actor
        return Networks(actor, critics, critics, np.float32(math.log(self.temperature)), average)

    def init_optimizers(self, networks: Networks) -> Any:
        return (
            self.stepper.init(networks.actor),
            self.stepper.init(networks.critics),
            optax.adam(1.0).init(networks.log_temperature),
        )

    def policy(self, state: State) -> SquashedPolicy:
        learner, share = state.learner, None
        actor = learner.networks.average or learner.networks.actor
        if self.final_exploration is not None:
            share = 1 + (self.final_exploration - 1) * learner.clock.progress
        return SquashedPolicy(learner.spec, learner.normalizer.only(actor.trunk.names), actor, share)

    def with_std(self, networks: Networks, std: float) -> Networks:
        actor = networks.actor._replace(head=networks.actor.head.with_std(std))
        return networks._replace(actor=actor, average=networks.average and actor)

    def combine(self, values: Array) -> Array:
        """One cautious estimate from the critics along the first axis: min(a, b) is (a + b) / 2 - |a - b| / 2."""
        assert self.pessimism is not None, "`resolve` chooses it"
        gaps = [jnp.abs(one - other) for one, other in itertools.combinations(values, 2)]
        return values.mean(0) - self.pessimism * sum(gaps) / (2 * max(len(gaps), 1))

    def soft_value(
        self, actor: Actor, critics: Critics, obs: Observations, temperature: Array, noise: Array, progress: Array
    ) -> SoftValue:
        distribution, auxiliary_loss = distribution_of(actor, obs)
        if isinstance(distribution, Gaussian):
            action, log_prob = distribution.squash(noise)
            value, entropy = self.combine(critics(obs, action)[0])[:, 0], -log_prob
            wanted = action.shape[-1] * schedules.linear(self.target_entropy, self.final_target_entropy, progress)
        else:
            log_probs, entropy = distribution.log_probs[:, 0], distribution.entropy()
            value = (jnp.exp(log_probs)[..., None] * self.combine(critics(obs)[0])).sum(1)
            share = schedules.linear(self.target_entropy_share, self.final_target_entropy_share, progress)
            wanted = share * jnp.log((log_probs > ILLEGAL / 2).sum(-1, dtype=jnp.float32))
        return SoftValue(value + temperature * entropy[:, None], entropy, entropy - wanted, auxiliary_loss)

    def update(self, learner: OffPolicyState, batch: Batch, weight: Array, key: Array) -> Update:
        networks, (actor_state, critic_state, temperature_state) = learner.networks, learner.optimizers
        continuous, progress = learner.spec.codec.continuous, learner.clock.progress
        temperature = jnp.exp(networks.log_temperature) if self.learn_temperature else jnp.float32(self.temperature)
        rate, noise = self.rate(learner.clock), jax.random.normal(key, (2, len(weight), continuous))
        following = self.soft_value(networks.actor, networks.targets, batch.next_obs, temperature, noise[0], progress)
        target = batch.reward[:, None] + batch.discount[:, None] * following.value

        def critic_loss(critics: Critics) -> tuple[Array, Array]:
            values, auxiliary_loss = critics(batch.obs, batch.action if continuous else None)
            values = values[:, :, 0] if continuous else at_choice(values, batch.action)
            loss = quantile_error(quantiles=values, targets=target[None]).sum(0) + auxiliary_loss
            return masked_mean(weight * loss, batch.valid), values.mean(-1)

        (loss, values), gradients = jax.value_and_grad(critic_loss, has_aux=True)(networks.critics)
        faster = 1.0 if self.critic_learning_rate is None else self.critic_learning_rate / self.learning_rate
        critics, critic_state, norm = self.critic_stepper.step(networks.critics, gradients, critic_state, faster * rate)

        def actor_loss(actor: Actor) -> tuple[Array, Array]:
            soft = self.soft_value(actor, critics, batch.obs, temperature, noise[1], progress)
            loss = soft.auxiliary_loss - soft.value.mean(-1)
            return masked_mean(loss, batch.valid), masked_mean(soft.excess_entropy, batch.valid)

        def update_actor(delayed: tuple[Any, ...]) -> tuple[Any, ...]:
            actor, average, log_temperature, actor_state, temperature_state = delayed
            gradients, excess = jax.grad(actor_loss, has_aux=True)(actor)
            actor, actor_state, _ = self.stepper.step(actor, gradients, actor_state, rate)
            if self.learn_temperature:
                change, temperature_state = optax.adam(self.temperature_learning_rate).update(excess, temperature_state)
                log_temperature = jnp.clip(log_temperature + change, -20.0, 10.0)
            average = average and optax.incremental_update(actor, average, self.acting_rate)
            return actor, average, log_temperature, actor_state, temperature_state

        delayed = networks.actor, networks.average, networks.log_temperature, actor_state, temperature_state
        due = learner.updates % self.actor_every == 0
        delayed = when(due, update_actor, delayed) if self.actor_every > 1 else update_actor(delayed)
        actor, average, log_temperature, actor_state, temperature_state = delayed
        targets = self.follow(networks.targets, critics, learner.updates)
        means = {"value": values.mean(0), "entropy": following.entropy}
        metrics = {name: masked_mean(each, batch.valid) for name, each in means.items()}
        return Update(
            Networks(actor, critics, targets, log_temperature, average),
            (actor_state, critic_state, temperature_state),
            jnp.abs(values - target.mean(-1)[None]).mean(0),
            metrics | {"critic_loss": loss, "temperature": temperature, "gradient_norm": norm},
        )
