"""Settings and helpers that every algorithm shares."""

import abc
import dataclasses
import itertools
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from canter.core.agent import Learner, Policy, State
from canter.core.errors import CanterError, suggestion
from canter.core.reduce import select
from canter.core.settings import Between, Count, Fraction, NonNegative, Positive
from canter.core.spaces import ACTION_MASK, AGENT_ID, GLOBAL_STATE, Leaf, Spec
from canter.core.stream import Transitions
from canter.core.types import Array, Clock, Step, Trajectory
from canter.nets.encoder import Normalizer, is_pixels
from canter.nets.settings import MemoryKind, Network
from canter.ops.moments import Moments
from canter.ops.returns import discounted_sums
from canter.ops.supports import symlog
from canter.optim import schedules
from canter.optim.optimizer import Optimizer

Metrics = dict[str, Array]

PRIVILEGED_GROUPS = ("critic", "privileged", "privileged_state", "states")


class ReturnScale(NamedTuple):
    """Tracks the size of the discounted return, by which rewards can be divided."""

    moments: Moments
    running: Array

    @classmethod
    def create(cls, slots: int) -> "ReturnScale":
        return cls(Moments.create(), np.zeros(slots, np.float32))

    def update(self, rewards: Array, flow: Transitions, first: Array, gamma: Array) -> "ReturnScale":
        running, sums = discounted_sums(rewards, jnp.where(first[0], 0.0, self.running), flow, gamma)
        return ReturnScale(self.moments.update(sums, flow.valid), running)

    @property
    def size(self) -> Array:
        """The root mean square. Unlike the std, it does not vanish when every return is the same."""
        return jnp.sqrt(self.moments.variance + jnp.square(self.moments.mean) + 1e-8)


class Agent(Learner):
    """An algorithm and its settings."""

    default_envs: ClassVar[int] = 32
    default_steps: ClassVar[int] = 1_000_000
    inherited: ClassVar[tuple[str, ...]]
    """The paths, within the learner's state, of the weights and normalisers."""

    gamma: Fraction = 0.99
    """The discount factor."""
    final_gamma: Fraction | None = None
    """Move `gamma` linearly to this value by the step budget: a short horizon learns sooner, and a long one
    falls less."""
    learning_rate: Positive = 1e-3
    """The learning rate, or its first value under a schedule."""
    rollout: Count | None = None
    """The steps that each env takes between updates. The default depends on the number of envs."""
    network: Network = Network()
    """The policy's network."""
    memory: MemoryKind = "none"
    """The kind of recurrent layer."""
    privileged: tuple[str, ...] | None = None
    """Keys that only the critic sees. By default `critic`, `privileged`, `privileged_state` and `states`."""
    agent_ids: bool = True
    """In a team, tell a shared policy which agent it is acting for."""
    normalize_observations: bool = True
    """Standardise observations by their running mean and variance."""
    observation_clip: Positive = eqx.field(static=True, default=10.0)
    """The limit on standardised observations."""
    observation_epsilon: Positive = eqx.field(static=True, default=1e-8)
    """Added to each variance."""
    raw_observation_clip: Positive | None = eqx.field(static=True, default=None)
    """The limit on observations as the env gives them."""
    normalize_pixels: bool = False
    """Standardise each pixel of images too, rather than only scale them."""
    normalize_privileged: bool | None = None
    """Standardise what only the critic sees. By default as `normalize_observations` says."""
    random_shift: Annotated[int, Between(0, 64)] = 0
    """Augment images by moving them up to this many pixels."""
    reward_shift: float = 0.0
    """Added to each reward, as the first step of shaping. Reported returns are always raw."""
    reward_scale: float = 1.0
    """Multiplies each reward, after the shift."""
    reward_clip: tuple[float, float] | None = None
    """The lowest and highest reward, after the scale."""
    reward_log: bool = False
    """As the last step of shaping, take sign(r) log(1 + abs(r))."""
    normalize_rewards: bool = True
    """Divide shaped rewards by the running size of the discounted return."""
    optimizer: str | Callable[..., Any] = "adam"
    """`soap`, `kfac` or the name of any Optax optimiser.

    In Python, also a function of `learning_rate` that builds one.
    """
    optimizer_kwargs: dict[str, Any] = eqx.field(static=True, default_factory=dict)
    """Further arguments of the optimiser, such as `eps` or `weight_decay`."""
    max_grad_norm: Positive | None = None
    """The limit on the gradients' global norm."""
    weight_decay: NonNegative | None = None
    """Add this multiple of the weights to the gradients. For decoupled decay, use the optimiser `adamw`."""

    @property
    def horizon(self) -> int:
        assert self.rollout is not None, "`resolve` chooses the rollout"
        return self.rollout

    def resolve(self, spec: Spec, slots: int) -> Self:
        """These settings with every open choice made. Refuses what cannot run on this env."""
        groups = {str(leaf.path[0]) for leaf in spec.observation.leaves if leaf.path}
        for group in self.privileged or ():
            if group not in groups:
                raise CanterError(
                    f"agent.privileged names '{group}', which is not an observation key. {suggestion(group, groups)}"
                )
        by_name = tuple(group for group in PRIVILEGED_GROUPS if group in groups)
        agent = dataclasses.replace(self, privileged=by_name if self.privileged is None else self.privileged)
        if not agent.actor_leaves(spec):
            raise CanterError("The policy would see no observation. Check the observation space and agent.privileged.")
        if self.reward_clip and self.reward_clip[0] > self.reward_clip[1]:
            raise CanterError(f"agent.reward_clip must be [lowest, highest], not {list(self.reward_clip)}.")
        if self.random_shift and not any(leaf.is_image for leaf in spec.observation.leaves):
            raise CanterError("agent.random_shift moves uint8 images, and this env's observations have none.")
        self.stepper.check()
        return agent

    @abc.abstractmethod
    def init_policy(self, spec: Spec, rng: np.random.Generator) -> Policy:
        """An untrained policy, which is also the shape that a saved one is read into."""

    @abc.abstractmethod
    def fine_tune(self, learner: Any, std: float | None) -> Any:
        """`learner`, whose `inherited` parts have just come from another run, with fresh optimisers and maybe
        a new std."""

    def memory_needs(self, spec: Spec, slots: int) -> dict[str, int]:
        """The bytes of each large buffer, by a description that names the setting to lower."""
        widths = [sum(leaf.size for leaf in spec.observation.leaves if not leaf.is_image), *self.network.hidden]
        weights = sum(inputs * outputs for inputs, outputs in itertools.pairwise(widths))
        row = sum(leaf.size * leaf.storage.itemsize for leaf in spec.observation.leaves) + 4 * spec.codec.size + 16
        rollout = f"a rollout of {slots:,} envs by {self.horizon:,} steps (num_envs, agent.rollout)"
        # Each is there several times over: as gradients and moments, or as normalised and shuffled copies.
        return {
            f"a network of {weights:,} weights (agent.network)": 32 * weights,
            rollout: 4 * row * slots * self.horizon,
        }

    def learn(self, state: State, trajectory: Trajectory, clock: Clock, key: Array) -> tuple[State, Metrics]:
        scheduled = dataclasses.replace(self, gamma=schedules.linear(self.gamma, self.final_gamma, clock.progress))
        return scheduled.improve(state, trajectory, clock, key)

    @abc.abstractmethod
    def improve(self, state: State, trajectory: Trajectory, clock: Clock, key: Array) -> tuple[State, Metrics]:
        """`learn`, with `gamma` at its scheduled value."""

    @property
    def stepper(self) -> Optimizer:
        return Optimizer(self.optimizer, self.optimizer_kwargs, self.max_grad_norm, self.weight_decay)

    def critic_leaves(self, spec: Spec) -> tuple[Leaf, ...]:
        return self.actor_leaves(spec)

    def _leaves(self, spec: Spec) -> tuple[Leaf, ...]:
        unread = [ACTION_MASK, *([AGENT_ID] if spec.agents and not (self.agent_ids and spec.width > 1) else [])]
        return tuple(leaf for leaf in spec.observation.leaves if leaf.name not in unread)

    def actor_leaves(self, spec: Spec) -> tuple[Leaf, ...]:
        hidden = [*(self.privileged or ()), *([GLOBAL_STATE] if spec.agents else [])]
        return tuple(leaf for leaf in self._leaves(spec) if not (leaf.path and str(leaf.path[0]) in hidden))

    def make_normalizer(self, spec: Spec) -> Normalizer:
        def is_standardized(leaf: Leaf) -> bool:
            apart = self.normalize_privileged is not None and leaf not in self.actor_leaves(spec)
            wanted = self.normalize_privileged if apart else self.normalize_observations
            return bool(wanted and not leaf.discrete and (self.normalize_pixels or not is_pixels(leaf, self.network)))

        leaves = {*self.actor_leaves(spec), *self.critic_leaves(spec)}
        moments = {leaf.name: Moments.create(leaf.shape) for leaf in leaves if is_standardized(leaf)}
        return Normalizer(moments, self.observation_clip, self.observation_epsilon, self.raw_observation_clip)

    def shaped_rewards(self, steps: Step, flow: Transitions) -> Array:
        """Each transition's reward, as `[time, slots, reward_size]`."""
        return select(flow.valid, self.shape_rewards(steps.reward[1:].reshape(*flow.valid.shape, -1)))

    def shape_rewards(self, rewards: Array) -> Array:
        rewards = (rewards + self.reward_shift) * self.reward_scale
        if self.reward_clip is not None:
            rewards = jnp.clip(rewards, *self.reward_clip)
        return symlog(rewards) if self.reward_log else rewards


class WithCritic(Agent):
    """An algorithm whose critic is a network apart from its policy."""

    critic_sees: Literal["all", "privileged", "policy"] = "all"
    """`all` is what the policy sees, the privileged observations, and in a team the global state, as in MAPPO."""
    critic_learning_rate: Positive | None = None
    """A separate critic's rate; by default `learning_rate`. An adaptive schedule leaves it alone."""
    critic_max_grad_norm: Positive | None = None
    """The limit on a separate critic's gradients; by default `max_grad_norm`."""

    @property
    def critic_stepper(self) -> Optimizer:
        own = self.critic_max_grad_norm
        return self.stepper if own is None else self.stepper._replace(max_grad_norm=own)

    def critic_leaves(self, spec: Spec) -> tuple[Leaf, ...]:
        seen = self.actor_leaves(spec)
        hidden = tuple(leaf for leaf in self._leaves(spec) if leaf not in seen)
        if self.critic_sees == "privileged" and not hidden:
            raise CanterError(
                "The critic is to see only privileged observations, and this env has none. Give it the observation "
                "key 'critic', or set agent.critic_sees to all."
            )
        return {"all": self._leaves(spec), "privileged": hidden, "policy": seen}[self.critic_sees]


def policy_inputs(names: tuple[str, ...], spec: Spec) -> tuple[str, ...]:
    return (*names, ACTION_MASK) if spec.masked else names
