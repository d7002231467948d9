"""The settings, networks and state of the policy-gradient methods."""

import dataclasses
import functools
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import equinox as eqx
import jax
import numpy as np

from canter.agents.actor_critic import Actor, ActorCritic, Critic, StochasticPolicy, feedback_size
from canter.agents.base import ReturnScale, WithCritic
from canter.core.agent import State
from canter.core.errors import CanterError
from canter.core.settings import Between, Count, Fraction, NonNegative, Positive
from canter.core.spaces import Spec
from canter.core.types import Array
from canter.nets.encoder import Normalizer
from canter.nets.heads import ActionHead, Std, StdKind, ValueHead
from canter.nets.memory import Memory
from canter.nets.settings import MemoryKind, Network, Width
from canter.nets.trunk import Trunk
from canter.ops.moments import Moments

Bins = Annotated[int, Between(2, 4096)]


class Training(NamedTuple):
    """What changes with each minibatch."""

    model: ActorCritic
    optimizers: tuple[Any, ...]
    rate: Array
    """The policy's learning rate."""


class OnPolicyState(eqx.Module):
    training: Training
    normalizer: Normalizer
    values: Moments
    returns: ReturnScale
    critic_carry: Array | None
    """The critic's memory before the next rollout. It lives here because acting never runs the critic."""
    spec: Spec = eqx.field(static=True)


class OnPolicy(WithCritic):
    """An actor and a critic that learn from the latest rollout alone."""

    policy_class: ClassVar[type[StochasticPolicy]] = StochasticPolicy
    inherited: ClassVar = ("training/model/", "normalizer/", "values/", "returns/moments/")

    epochs: Annotated[int, Between(1, 1000)] = 1
    """The passes over each rollout."""
    minibatch_size: Count | None = None
    """The most transitions in one gradient step.

    By default the whole rollout, or an eighth of it for PPO and its kin.
    """
    gae_lambda: Fraction = 0.95
    """The decay of the advantage's trace."""
    final_gae_lambda: Fraction | None = None
    """Move `gae_lambda` linearly to this value by the step budget: a short trace learns sooner, and a long one finds
    the cause of a rare fall."""
    normalize_advantages: bool = True
    """Standardise the advantages of each rollout."""
    recompute_advantages: bool = False
    """Estimate advantages again after each epoch, with the updated critic."""
    normalize_values: bool = False
    """Have the critic predict values standardised by their running moments."""
    value_coef: NonNegative = 1.0
    """The weight of the value loss, which is half the squared error."""
    value_clip: Positive | None = None
    """How far a value may move from its old prediction before its loss stops falling."""
    value_bins: Bins | None = None
    """Predict values as this many two-hot bins over their symlog."""
    entropy_coef: float = 0.0
    """The weight of the entropy bonus."""
    final_entropy_coef: float | None = None
    """Move `entropy_coef` linearly to this value by the step budget."""
    kl_coef: NonNegative = 0.0
    """The weight of a penalty on the KL divergence from the policy before the update."""
    bounds_coef: NonNegative = 0.0
    """The weight of the squared distance of action means beyond `bounds_limit`."""
    bounds_limit: NonNegative = 1.1
    """Where the bounds loss starts; the env's bounds are at 1."""
    consistency_coef: NonNegative = 0.1
    """With `random_shift`, the weight of the loss that keeps outputs the same on shifted images."""
    schedule: Literal["constant", "linear", "adaptive"] = "constant"
    """`linear` falls towards zero at the step budget; `adaptive` steers the policy's rate to `target_kl`."""
    min_learning_rate: NonNegative = 2e-5
    """The floor of both schedules."""
    max_learning_rate: Positive | None = None
    """The ceiling of the adaptive schedule; by default `learning_rate`."""
    target_kl: Positive = 0.03
    """The rate falls by a factor of 1.5 above twice this KL, and rises below half of it."""
    final_target_kl: Positive | None = None
    """Move `target_kl` linearly to this value by the step budget."""
    adapt_every: Literal["minibatch", "epoch", "update"] = "update"
    """How often the adaptive schedule acts."""
    kl_since: Literal["update", "epoch"] = "update"
    """`epoch` steers by how far the policy has moved since it last passed over the same samples."""
    shared: bool = False
    """Give the actor and the critic one network and one optimiser."""
    critic_network: Network | None = None
    """The critic's network, if it differs from `network`."""
    joint_optimizer: bool = False
    """Give separate networks one optimiser, with one learning rate and one limit on their gradients."""
    critic_epochs: Annotated[int, Between(1, 1000)] | None = None
    """Train a separate critic apart, with this many passes before the policy's."""
    critic_minibatch_size: Count | None = None
    """With `critic_epochs`, the env steps in each of its gradient steps. In a team each holds every agent's."""
    actor_value_coef: NonNegative | None = None
    """Beside a separate critic, have the policy's network learn values too, with this weight."""
    critic_memory: MemoryKind | None = None
    """A separate critic's kind of recurrent layer; by default `memory`."""
    critic_memory_size: Width | None = None
    """Its width; by default `memory_size`."""
    memory_size: Width = 64
    """The width of each recurrent layer."""
    memory_layers: Annotated[int, Between(1, 16)] = 1
    """How many recurrent layers are stacked."""
    memory_position: Literal["before", "after"] = "after"
    """Whether the recurrent layers come before or after the MLP."""
    sequence_length: Count | None = None
    """How many steps gradients flow back through memory. It divides the rollout, and is at most 16 by default."""
    feedback: bool = False
    """Feed the networks the last action and reward."""
    initial_std: Positive = 0.7
    """The first std of continuous actions, where the env's bounds are at ±1."""
    std_kind: StdKind = "exp"
    """How the std is parameterised."""
    std_limits: tuple[Positive, Positive] = eqx.field(static=True, default=(0.01, 2.0))
    """The range of a `bounded` std."""
    state_dependent_std: bool = False
    """Make the std an output of the network."""
    action_bins: Bins | None = None
    """Replace the Gaussian with this many two-hot bins for each continuous action."""
    rescale_actions: bool = True
    """Map ±1 to the env's finite bounds. Actions are clipped to the bounds either way."""
    action_limit: Positive | None = eqx.field(static=True, default=None)
    """Treat the bounds of continuous actions as ± this, as an env with unbounded actions may need."""

    @property
    def has_one_optimizer(self) -> bool:
        return self.shared or self.joint_optimizer

    def default_batch(self, slots: int) -> tuple[int, int]:
        """The rollout and the number of minibatches, unless they are set."""
        return max(16, 2048 // slots), 1

    def resolve(self, spec: Spec, slots: int) -> Self:
        agent = super().resolve(spec, slots)
        rollout, minibatches = self.default_batch(slots)
        length = 1 if {self.memory, self.critic_memory} <= {"none", None} else self.sequence_length
        step = length or min(16, rollout)
        rollout = self.rollout or -(-rollout // step) * step
        length = length or max(size for size in range(1, 17) if rollout % size == 0)
        minibatch = self.minibatch_size or max(length, -(-rollout * slots // minibatches))
        if rollout % length:
            raise CanterError(f"agent.sequence_length ({length}) must divide agent.rollout ({rollout}).")
        if not length <= minibatch <= rollout * slots:
            raise CanterError(
                f"agent.minibatch_size is {minibatch:,}, and must be from {length} to {rollout * slots:,}: "
                f"a rollout holds {slots:,} envs x {rollout:,} steps. Change it, num_envs or agent.rollout."
            )
        privileged = agent.critic_leaves(spec) != agent.actor_leaves(spec) and bool(agent.privileged)
        if self.has_one_optimizer and self.critic_epochs:
            raise CanterError("agent.critic_epochs trains the critic apart, so it cannot share the policy's optimiser.")
        if self.shared and (privileged or self.critic_network or self.critic_learning_rate):
            raise CanterError(
                "agent.shared gives the actor and the critic one network and optimiser, which rules out privileged "
                "observations, "
                "agent.critic_network and agent.critic_learning_rate. Set those to null, or agent.shared to false."
            )
        if self.value_bins and self.value_clip:
            raise CanterError("agent.value_clip applies to scalar values. Set it or agent.value_bins to null.")
        if self.action_bins and not spec.codec.bounded:
            raise CanterError(
                "agent.action_bins needs finite action bounds. Bound the action space, or set it to null."
            )
        return dataclasses.replace(agent, rollout=rollout, minibatch_size=minibatch, sequence_length=length)

    def _trunk(self, spec: Spec, rng: np.random.Generator, critic: bool = False) -> Trunk:
        leaves, settings, kind, size = self.actor_leaves(spec), self.network, self.memory, self.memory_size
        if critic:
            leaves, settings = self.critic_leaves(spec), self.critic_network or settings
            kind, size = self.critic_memory or kind, self.critic_memory_size or size
        memory = functools.partial(Memory, kind, size=size, layers=self.memory_layers, rng=rng)
        return Trunk(
            leaves,
            settings,
            rng,
            feedback_size=self.feedback * feedback_size(spec),
            make_memory=None if kind == "none" else memory,
            memory_first=self.memory_position == "before",
        )

    def _policy(self, spec: Spec, normalizer: Normalizer, actor: Actor) -> StochasticPolicy:
        options = self.feedback, self.rescale_actions, self.action_limit
        return self.policy_class(spec, normalizer.only(actor.trunk.names), actor, *options)

    def action_head(self, inputs: int, spec: Spec, rng: np.random.Generator) -> Any:
        std, by_state = Std(self.std_kind, self.std_limits), self.state_dependent_std
        return ActionHead.create(
            inputs, spec.codec, self.network, rng, std=std, state_dependent=by_state, bins=self.action_bins
        )

    def value_count(self, spec: Spec) -> int:
        return spec.reward_size

    def init_policy(self, spec: Spec, rng: np.random.Generator) -> StochasticPolicy:
        trunk = self._trunk(spec, rng)
        head = self.action_head(trunk.size, spec, rng).with_std(self.initial_std)
        value = None if self.actor_value_coef is None else self._value_head(trunk, spec, rng)
        return self._policy(spec, self.make_normalizer(spec), Actor(trunk, head, value))

    def _value_head(self, trunk: Trunk, spec: Spec, rng: np.random.Generator) -> ValueHead:
        return ValueHead(trunk.size, self.value_count(spec), self.value_bins, trunk.mlp.settings, rng)

    def init(self, spec: Spec, slots: int, rng: np.random.Generator) -> State:
        actor = self.init_policy(spec, rng).actor
        trunk = None if self.shared else self._trunk(spec, rng, critic=True)
        head = self._value_head(trunk or actor.trunk, spec, rng)
        training = self._start(ActorCritic(actor, Critic(trunk, head)))
        carry = np.zeros((slots, trunk.carry_size), np.float32) if trunk and trunk.memory else None
        values, returns = Moments.create((spec.reward_size,)), ReturnScale.create(slots)
        return State(OnPolicyState(training, self.make_normalizer(spec), values, returns, carry, spec))

    def _start(self, model: ActorCritic) -> Training:
        optimizers = jax.jit(lambda parts: tuple(map(self.stepper.init, parts)))(self.optimized_parts(model))
        return Training(model, optimizers, np.float32(self.learning_rate))

    def optimized_parts(self, model: ActorCritic) -> tuple[Any, ...]:
        """The model as one part for each optimiser."""
        return (model,) if self.has_one_optimizer else tuple(model)

    def policy(self, state: State) -> StochasticPolicy:
        learner = state.learner
        return self._policy(learner.spec, learner.normalizer, learner.training.model.actor)

    def fine_tune(self, learner: OnPolicyState, std: float | None) -> OnPolicyState:
        actor, critic = learner.training.model
        if std is not None:
            actor = actor._replace(head=actor.head.with_std(std))
        return dataclasses.replace(learner, training=self._start(ActorCritic(actor, critic)))
