"""What the replay-based methods share: store each rollout, then take the updates that it has earned."""

import abc
import dataclasses
import functools
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

from canter.agents.base import Agent, Metrics, ReturnScale
from canter.core.agent import State
from canter.core.errors import CanterError
from canter.core.parallel import spread
from canter.core.reduce import select
from canter.core.settings import Between, Count, Fraction, Natural, NonNegative, Positive
from canter.core.spaces import Spec
from canter.core.stream import transitions
from canter.core.types import Array, Clock, Trajectory
from canter.nets.encoder import Normalizer, shift_images
from canter.optim import schedules
from canter.replay.buffer import Batch, Replay, row_layout

Rate = Annotated[float, Between(0, 1, excludes_low=True)]
UpdateRatio = Annotated[float, Between(0, 1000, excludes_low=True)]


class OffPolicyState(eqx.Module):
    networks: Any
    optimizers: Any
    normalizer: Normalizer
    returns: ReturnScale
    updates: Array
    credit: Array
    """The fraction of an update that has been earned and not yet taken."""
    clock: Clock
    spec: Spec = eqx.field(static=True)


class Update(NamedTuple):
    networks: Any
    optimizers: Any
    errors: Array
    """The size of each sample's error, which sets its priority."""
    metrics: Metrics


class OffPolicy(Agent):
    """A subclass supplies its networks and one update of them."""

    default_envs: ClassVar[int] = 16
    default_steps: ClassVar[int] = 300_000
    inherited: ClassVar = ("networks/", "normalizer/", "returns/moments/")
    diagnostics: ClassVar[tuple[str, ...]]
    """The keys of the metrics that `update` returns."""

    capacity: Count = 1_000_000
    """The rows that replay holds."""
    batch_size: Annotated[int, Between(1, 2**20)] = 128
    """The transitions in each update."""
    updates_per_step: UpdateRatio = 0.125
    """The update-to-data ratio: gradient steps for each env step."""
    final_updates_per_step: UpdateRatio | None = None
    """Move `updates_per_step` to this value by the step budget, by equal factors. Early data has the most to teach."""
    warmup_steps: Natural = 2000
    """The env steps before the first update."""
    n_step: Annotated[int, Between(1, 1000)] = 3
    """The steps of reward in each target."""
    recency: NonNegative = 0.0
    """Favour new rows: 0 samples uniformly, 1 in proportion to a row's place from oldest to newest, and so on."""
    prioritized: bool = False
    """Sample rows by the size of their last error."""
    priority_exponent: Fraction = 0.6
    """How strongly errors set priorities."""
    importance_exponent: Fraction = 0.4
    """How much of the bias of priorities is undone at first; all of it is by the step budget."""
    target_rate: Rate = 0.02
    """How far the target network moves towards the trained one."""
    target_every: Count = 1
    """The updates between such moves. With a `target_rate` of 1, they are hard copies."""
    final_learning_rate: Positive | None = None
    """Lower the learning rate linearly to this value by the step budget."""

    @abc.abstractmethod
    def init_networks(self, spec: Spec, rng: np.random.Generator) -> Any: ...

    @abc.abstractmethod
    def init_optimizers(self, networks: Any) -> Any: ...

    @abc.abstractmethod
    def read(self, learner: OffPolicyState, replay: Replay, index: Array, keys: Array) -> Any:
        """The batch that starts at the rows `index`. Its field `valid` says which of them count."""

    @abc.abstractmethod
    def update(self, learner: OffPolicyState, batch: Any, weight: Array, key: Array) -> Update: ...

    def extras_size(self, spec: Spec) -> int:
        """How many numbers the policy notes at each step for replay to keep."""
        return 0

    def require_bounds(self, spec: Spec) -> None:
        if not spec.codec.bounded:
            bounds = "; ".join(f"{list(leaf.low)} to {list(leaf.high)}" for leaf in spec.action.leaves)
            raise CanterError(
                f"{type(self).__name__} spreads its actions over the action bounds, and these are unbounded or at "
                f"least 1e6: {bounds}. Give the action Box the range that the env really uses, or use --algo ppo."
            )

    def refuse_privileged(self) -> None:
        if self.privileged:
            raise CanterError(
                f"{type(self).__name__} has no separate critic to read the privileged observations "
                f"{list(self.privileged)}. Use --algo sac or ppo, or show them to the policy with "
                "--set 'agent.privileged=[]'."
            )

    def resolve(self, spec: Spec, slots: int) -> Self:
        agent = dataclasses.replace(super().resolve(spec, slots), rollout=self.rollout or max(1, 256 // slots))
        if self.memory != "none":
            raise CanterError(
                f"{type(self).__name__} learns from replay, so it cannot train memory. Use --algo ppo, or stack frames."
            )
        if self.stepper.needs_curvature:
            raise CanterError("K-FAC serves the policy-gradient methods. Set agent.optimizer to adam or soap.")
        if self.prioritized and self.recency:
            raise CanterError(
                "agent.prioritized and agent.recency are two ways to sample. Set agent.recency to 0 to use priorities."
            )
        if self.capacity < (least := slots * (2 * agent.horizon + spec.frame_stack + 2)):
            raise CanterError(
                f"agent.capacity is {self.capacity:,}, too small for rollouts of {slots:,} envs x {agent.horizon:,} "
                f"steps. Raise it to {least:,} or more."
            )
        return agent

    def memory_needs(self, spec: Spec, slots: int) -> dict[str, int]:
        layout = row_layout(spec, self.extras_size(spec))
        row = sum(field.size * field.dtype.itemsize for field in jax.tree.leaves(layout))
        row += 5 * self.prioritized  # the priority and its share of the tree
        replay = f"replay of {self.capacity:,} rows of {row:,} bytes (agent.capacity)"
        return super().memory_needs(spec, slots) | {replay: row * self.capacity}

    def init_learner(self, spec: Spec, slots: int, rng: np.random.Generator) -> OffPolicyState:
        """The state without optimisers and replay."""
        zero = np.float32(0)
        networks = self.init_networks(spec, rng)
        return OffPolicyState(
            networks,
            None,
            self.make_normalizer(spec),
            ReturnScale.create(slots),
            np.uint32(0),
            zero,
            Clock(zero, zero),
            spec,
        )

    def init_policy(self, spec: Spec, rng: np.random.Generator) -> Any:
        return self.policy(State(self.init_learner(spec, 1, rng)))

    def init(self, spec: Spec, slots: int, rng: np.random.Generator) -> State:
        learner = self.fine_tune(self.init_learner(spec, slots, rng), None)
        return State(learner, Replay.create(spec, slots, self.capacity, self.prioritized, self.extras_size(spec)))

    def fine_tune(self, learner: OffPolicyState, std: float | None) -> OffPolicyState:
        networks = learner.networks if std is None else self.with_std(learner.networks, std)
        optimizers = jax.jit(functools.partial(type(self).init_optimizers, self))(networks)
        return dataclasses.replace(learner, networks=networks, optimizers=optimizers)

    def with_std(self, networks: Any, std: float) -> Any:
        raise CanterError(f"{type(self).__name__} has no std to reset. Leave out init_std.")

    def improve(self, state: State, trajectory: Trajectory, clock: Clock, key: Array) -> tuple[State, Metrics]:
        learner: OffPolicyState = state.learner
        steps, flow, returns = trajectory.steps, transitions(trajectory.steps), learner.returns
        rewards = self.shaped_rewards(steps, flow).sum(-1)
        replay: Replay = state.replay.add(trajectory, rewards)
        if self.normalize_rewards:
            returns = returns.update(rewards, flow, steps.first, self.gamma)
        normalizer = learner.normalizer.update(jax.tree.map(lambda x: x[:-1], steps.obs), flow.valid)
        ratio = schedules.geometric(self.updates_per_step, self.final_updates_per_step, clock.progress)
        credit = learner.credit + (clock.env_steps >= self.warmup_steps) * ratio * flow.valid.size
        learner = dataclasses.replace(learner, normalizer=normalizer, returns=returns, credit=credit % 1, clock=clock)
        importance = schedules.linear(self.importance_exponent, 1.0, clock.progress)

        def after(networks: Any, optimizers: Any, count: Array) -> OffPolicyState:
            updates = learner.updates + jnp.uint32(count)
            return dataclasses.replace(learner, networks=networks, optimizers=optimizers, updates=updates)

        def update(number: Array, carried: tuple[Any, ...]) -> tuple[Any, ...]:
            networks, optimizers, priorities, _ = carried
            # Threefry keys that differ in one word give independent streams, and adding costs far less than splitting.
            keys = key[None] + jnp.stack([jnp.zeros(4, jnp.int32), 4 * number + jnp.arange(4)], 1).astype(jnp.uint32)
            current = dataclasses.replace(replay, priorities=priorities)
            index, weight = current.sample(keys[0], self.batch_size, self.recency, importance)
            batch = self.read(learner, replay, spread(index), keys[1:3])
            result = self.update(after(networks, optimizers, number), batch, weight, keys[3])
            if priorities is not None:
                # Depending on `weight` orders this write after the sampler's last read. Otherwise XLA copies the tree.
                sizes = result.errors + 1e-6 + 0 * weight
                priorities = priorities.set(index, select(batch.valid, sizes**self.priority_exponent))
            return result.networks, result.optimizers, priorities, result.metrics

        count, unknown = credit.astype(jnp.int32), dict.fromkeys(self.diagnostics, jnp.float32(jnp.nan))
        start = learner.networks, learner.optimizers, replay.priorities, unknown
        networks, optimizers, priorities, metrics = jax.lax.fori_loop(0, count, update, start)
        state = State(after(networks, optimizers, count), dataclasses.replace(replay, priorities=priorities))
        return state, metrics | {"updates": state.learner.updates, "learning_rate": self.rate(clock)}

    def prepare(self, learner: OffPolicyState, obs: dict[str, Array], valid: Array, key: Array) -> dict[str, Array]:
        """Stored observations as the networks read them."""
        obs = {name: select(valid, x) if x.dtype == jnp.float32 else x for name, x in obs.items()}
        if self.random_shift:
            obs = shift_images(obs, learner.spec.observation.leaves, self.random_shift, key)
        return learner.normalizer(obs)

    def rate(self, clock: Clock) -> Array:
        return jnp.minimum(
            schedules.linear(self.learning_rate, self.final_learning_rate, clock.progress), self.learning_rate
        )

    def follow(self, target: Any, trained: Any, updates: Array) -> Any:
        """The target network after one more update."""
        return optax.incremental_update(
            trained, target, jnp.where((updates + 1) % self.target_every == 0, self.target_rate, 0.0)
        )


class QLearning(OffPolicy):
    """Learns the values of actions from n-step transitions."""

    quantiles: Annotated[int, Between(1, 256)] = 1
    """Above 1, values are distributional: this many quantiles of the return."""
    final_step_cost: float | None = None
    """Take a cost off each shaped reward in replay, which grows from 0 to this by the step budget. Against a bonus for
    staying alive, it lets a robot learn to stand first and to hurry later."""

    def read(self, learner: OffPolicyState, replay: Replay, index: Array, keys: Array) -> Batch:
        cost = schedules.linear(0.0, self.final_step_cost, learner.clock.progress)
        batch = replay.n_step(index, self.n_step, self.gamma, cost)
        return batch._replace(
            obs=self.prepare(learner, batch.obs, batch.valid, keys[0]),
            next_obs=self.prepare(learner, batch.next_obs, batch.valid, keys[1]),
            reward=batch.reward / learner.returns.size if self.normalize_rewards else batch.reward,
            action=select(batch.valid, batch.action),
        )
