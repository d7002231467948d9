"""The proximal option-critic (Klissarov et al., 2017): PPO within options that learn when to end."""

from typing import Annotated, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from canter.agents.actor_critic import ActorCritic, Outputs
from canter.agents.base import Metrics
from canter.agents.options import OPTION, PREVIOUS, OptionHead, OptionPolicy, Options, of_option
from canter.agents.ppo import PPO
from canter.agents.samples import Samples
from canter.core.agent import State
from canter.core.errors import CanterError
from canter.core.settings import Between, NonNegative
from canter.core.spaces import Spec
from canter.core.types import Array, Clock, Trajectory
from canter.nets.layers import Linear
from canter.ops.losses import clipped_surrogate, value_error


class PPOC(PPO):
    """The critic has a value for each option. An option's advantage is its value less the state's."""

    policy_class: ClassVar = OptionPolicy

    options: Annotated[int, Between(2, 64)] = 2
    """How many options there are."""
    deliberation_cost: NonNegative = 0.0
    """Added to an option's advantage when judging whether to end it, in the critic's units."""
    termination_margin: float = 0.01
    """A further margin in favour of going on with an option."""
    average_baseline: bool = False
    """Take a state's value as the plain mean of its options' values, rather than weighted by their chances."""
    proximal_options: bool = True
    """Clip the update of the policy over options too."""
    option_entropy_coef: float = 0.1
    """The weight of the entropy bonus of the policy over options, which keeps one from crowding out the rest."""

    def resolve(self, spec: Spec, slots: int) -> Self:
        if spec.reward_size > 1 or self.value_bins:
            raise CanterError(
                "PPOC has one scalar value for each option, which rules out vector rewards and agent.value_bins. "
                "Use --algo ppo."
            )
        return super().resolve(spec, slots)

    def action_head(self, inputs: int, spec: Spec, rng: np.random.Generator) -> OptionHead:
        heads = tuple(PPO.action_head(self, inputs, spec, rng) for _ in range(self.options))
        return OptionHead(heads, *(Linear.create(inputs, self.options, rng, gain=0.01) for _ in range(2)))

    def value_count(self, spec: Spec) -> int:
        return self.options

    def state_value(self, options: Options, values: Array) -> Array:
        return values.mean(-1) if self.average_baseline else (options.shares * values).sum(-1)

    def values(self, model: ActorCritic, outputs: Outputs, action: Array, arriving: bool) -> Array:
        options, values = outputs.distribution, model.critic.head(outputs.value_features)
        if arriving:  # the option may end there, and another be chosen
            ending = jax.nn.sigmoid(options.ending_logits)
            values = (1 - ending) * values + ending * (options.shares * values).sum(-1, keepdims=True)
        return of_option(values, action[..., OPTION])[..., None]

    def value_loss(self, model: ActorCritic, outputs: Outputs, batch: Samples) -> Array:
        value = self.values(model, outputs, batch.action, arriving=False)
        return value_error(value=value, target=batch.target, old=batch.old_value, clip=self.value_clip)[..., 0]

    def further_loss(self, model: ActorCritic, outputs: Outputs, batch: Samples) -> tuple[Array, Metrics]:
        options, option, previous = outputs.distribution, batch.action[..., OPTION], batch.action[..., PREVIOUS]
        values = jax.lax.stop_gradient(model.critic.head(outputs.value_features))
        advantages, continues = values - self.state_value(options, values)[..., None], ~batch.inputs.first

        staying = of_option(advantages, previous) + self.deliberation_cost + self.termination_margin
        ending_loss = jnp.where(continues, jax.nn.sigmoid(of_option(options.ending_logits, previous)) * staying, 0.0)
        log_prob, advantage = options.choice.log_prob(option[..., None]), of_option(advantages, option)
        choice_loss = -log_prob * advantage
        if self.proximal_options:
            ratio = jnp.exp(log_prob - batch.old.choice.log_prob(option[..., None]))
            choice_loss = clipped_surrogate(ratio=ratio, advantage=advantage, clip=self.clip, smooth=self.smooth_clip)

        total = outputs.auxiliary_loss + ending_loss + choice_loss - self.option_entropy_coef * options.choice.entropy()
        shares = {f"option_use/{index}": option == index for index in range(self.options)}
        counts = {"option_starts": ~continues | (option != previous), **shares}
        return total, {"termination_loss": ending_loss, "option_loss": choice_loss, **jax.tree.map(jnp.float32, counts)}

    def improve(self, state: State, trajectory: Trajectory, clock: Clock, key: Array) -> tuple[State, dict[str, Any]]:
        state, metrics = super().improve(state, trajectory, clock, key)
        metrics["option_duration"] = 1 / metrics.pop("option_starts")
        return state, metrics
