"""Deep Q-learning (Mnih et al., 2015), with the extensions of Rainbow as options."""

from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from canter.agents.base import policy_inputs
from canter.agents.off_policy import OffPolicyState, QLearning, Rate, Update, UpdateRatio
from canter.core.agent import Decision, Mode, Policy, State
from canter.core.errors import CanterError
from canter.core.reduce import masked_mean
from canter.core.settings import Fraction, Positive
from canter.core.spaces import ACTION_MASK, Spec
from canter.core.types import Array, Percept
from canter.nets.critics import Critics, at_choice
from canter.nets.encoder import Normalizer, Observations
from canter.nets.settings import Network
from canter.ops.losses import quantile_error
from canter.replay.buffer import Batch


class Networks(NamedTuple):
    online: Critics
    target: Critics


def best_legal(scores: Array, obs: Observations) -> Array:
    """The flat action `[batch, 1]` with the highest of `scores` `[batch, choices]`."""
    return jnp.where(obs.get(ACTION_MASK, True), scores, -jnp.inf).argmax(-1, keepdims=True).astype(jnp.float32)


class EpsilonGreedy(Policy):
    normalizer: Normalizer
    network: Critics
    epsilon: Array

    @property
    def inputs(self) -> tuple[str, ...]:
        return policy_inputs(tuple(leaf.name for leaf in self.network.encoder.leaves), self.spec)

    def __call__(self, carry: None, percept: Percept, key: Array, mode: Mode) -> Decision:
        scores = self.network(self.normalizer(percept.obs))[0][0].mean(-1)
        if mode == "sample":
            draws = jax.random.uniform(key, (len(scores), scores.shape[1] + 1))
            scores = jnp.where(draws[:, :1] < self.epsilon, draws[:, 1:], scores)
        return Decision(None, best_legal(scores, percept.obs), scores[:, :0])


class DQN(QLearning):
    diagnostics: ClassVar = ("critic_loss", "value", "epsilon", "gradient_norm")

    double: bool = True
    """Choose the next action with the trained network, and value it with the target."""
    dueling: bool = True
    """Predict a state's value and each action's advantage apart."""
    initial_epsilon: Fraction = 1.0
    """The chance of a random action at the start."""
    final_epsilon: Fraction = 0.02
    """The chance of a random action once it has stopped falling."""
    exploration_share: Positive = 0.1
    """The share of the step budget over which that chance falls."""

    network: Network = Network(hidden=(128, 128), activation="relu")
    updates_per_step: UpdateRatio = 0.25
    target_rate: Rate = 0.1
    final_learning_rate: Positive | None = 5e-5

    def resolve(self, spec: Spec, slots: int) -> Self:
        if spec.codec.continuous or len(spec.codec.counts) != 1:
            raise CanterError(
                "DQN takes one Discrete action. Use --algo sac for continuous actions, or --algo ppo for any kind."
            )
        agent = super().resolve(spec, slots)
        agent.refuse_privileged()
        return agent

    def init_networks(self, spec: Spec, rng: np.random.Generator) -> Networks:
        online = Critics(
            self.actor_leaves(spec),
            spec.codec,
            self.network,
            rng,
            count=1,
            quantiles=self.quantiles,
            dueling=self.dueling,
        )
        return Networks(online, online)

    def init_optimizers(self, networks: Networks) -> Any:
        return self.stepper.init(networks.online)

    def epsilon(self, progress: Array) -> Array:
        remaining = 1 - (progress / self.exploration_share).clip(0, 1)
        return (self.final_epsilon + (self.initial_epsilon - self.final_epsilon) * remaining).astype(np.float32)

    def policy(self, state: State) -> EpsilonGreedy:
        learner: OffPolicyState = state.learner
        return EpsilonGreedy(
            learner.spec, learner.normalizer, learner.networks.online, self.epsilon(learner.clock.progress)
        )

    def update(self, learner: OffPolicyState, batch: Batch, weight: Array, key: Array) -> Update:
        online, frozen = learner.networks
        next_values = frozen(batch.next_obs)[0]
        judged = online(batch.next_obs)[0] if self.double else next_values
        next_value = at_choice(next_values, best_legal(judged[0].mean(-1), batch.next_obs))[0]
        target = batch.reward[:, None] + batch.discount[:, None] * next_value

        def loss_of(online: Critics) -> tuple[Array, Array]:
            values, auxiliary_loss = online(batch.obs)
            value = at_choice(values, batch.action)[0]
            loss = quantile_error(quantiles=value, targets=target) + auxiliary_loss
            return masked_mean(weight * loss, batch.valid), value.mean(-1)

        (loss, value), gradients = jax.value_and_grad(loss_of, has_aux=True)(online)
        online, optimizer, norm = self.stepper.step(online, gradients, learner.optimizers, self.rate(learner.clock))
        networks = Networks(online, self.follow(frozen, online, learner.updates))
        metrics = {"value": masked_mean(value, batch.valid), "epsilon": self.epsilon(learner.clock.progress)}
        metrics |= {"critic_loss": loss, "gradient_norm": norm}
        return Update(networks, optimizer, jnp.abs(value - target.mean(-1)), metrics)
