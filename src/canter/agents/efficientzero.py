"""Sampled EfficientZero: Ye et al. (2021) over sampled actions, with the search of Wang et al. (2024) as an option."""

import dataclasses
import math
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from canter.agents.base import Metrics
from canter.agents.off_policy import OffPolicy, OffPolicyState, Rate, Update, UpdateRatio
from canter.agents.planning import PlanningPolicy, lists_all
from canter.core.agent import State
from canter.core.errors import CanterError
from canter.core.reduce import masked_mean, select
from canter.core.settings import Between, Count, Fraction, Natural, NonNegative, Positive
from canter.core.spaces import ACTION_MASK, Spec
from canter.core.types import Array
from canter.nets.heads import Std
from canter.nets.settings import Network, Width
from canter.nets.world_model import Consistency, Imagined, WorldModel
from canter.ops.search import Search, SearchKind
from canter.optim import schedules
from canter.replay.buffer import Replay
from canter.replay.unrolls import Unroll, unroll, value_prefixes

Depth = Annotated[int, Between(1, 100)]

RETURN_SIZE = 30.0
"""The size to which normalised returns are brought, so that they span several bins."""


class Networks(NamedTuple):
    model: WorldModel
    consistency: Consistency
    target: WorldModel


class Targets(NamedTuple):
    value: Array
    prefix: Array
    plans: Array
    """`[steps + 1, batch, candidates, size + 1]`: each candidate and its weight."""
    trust: Array
    """The weight of each plan in the policy's loss."""


class EfficientZero(OffPolicy):
    default_envs: ClassVar[int] = 16
    default_steps: ClassVar[int] = 100_000
    diagnostics: ClassVar = (
        *("policy_loss", "value_loss", "prefix_loss", "consistency_loss"),
        *("value", "entropy", "gradient_norm"),
    )

    search: SearchKind = "gumbel"
    """`gumbel` is sequential halving, which needs few simulations. `puct` is the rule of Sampled MuZero."""
    simulations: Annotated[int, Between(1, 2000)] = 16
    """The nodes that each search adds to its tree."""
    candidates: Annotated[int, Between(2, 1000)] = 12
    """The actions sampled at each node. A single Discrete action with no more values than this has them all."""
    search_sharpness: Positive = 0.1
    """With `gumbel`, the weight of action values against the policy."""
    search_temperature: Positive = 0.25
    """With `puct`, the temperature of the visit counts from which training's actions are drawn."""
    least_value_span: Positive = 0.1
    """The search stretches values to the range from 0 to 1, unless they lie closer together than this."""
    reanalyze_ratio: Fraction = eqx.field(static=True, default=0.25)
    """The share of each batch's states that are searched again, earliest in the unroll first."""
    stale_plan_weight: NonNegative | None = None
    """The weight, in the policy's loss, of a search result that has not been made again. By default 0, or 1 where
    none are."""
    search_value_share: Fraction = 0.8
    """Where a state is searched again, how much of its value target comes from that search."""
    unroll: Depth = 3
    """The steps for which the model is unrolled in training."""
    prefix_steps: Depth | None = None
    """The steps after which the value prefix and its LSTM start anew. At most `unroll`, which is the default."""
    latent_size: Width = 64
    """The width of the model's state."""
    dynamics_hidden: tuple[Width, ...] = (128,)
    """The hidden layers of the residual dynamics."""
    head_hidden: tuple[Width, ...] = (64,)
    """The hidden layers of the policy, value and prefix heads."""
    prefix_memory_size: Width = 16
    """The width of the value prefix's LSTM."""
    projector: tuple[Width, ...] = ()
    """The layers that project states for the consistency loss; by default one, as wide as the state."""
    value_bins: Annotated[int, Between(3, 4096)] = 51
    """The bins of values and prefixes. They lie one apart, over about the square root of the value."""
    value_coef: NonNegative = 1.0
    """The weight of the value loss."""
    prefix_coef: NonNegative = 1.0
    """The weight of the value prefix's loss."""
    policy_coef: NonNegative = 0.25
    """The weight of the policy's cross-entropy to the search."""
    consistency_coef: NonNegative = 20.0
    """The weight of the loss that draws imagined states towards real ones."""
    entropy_coef: float = 0.02
    """The weight of the entropy bonus."""
    std_limits: tuple[Positive, Positive] = eqx.field(static=True, default=(0.15, 1.5))
    """The range of the std before tanh."""

    network: Network = Network(hidden=(128,))
    optimizer: str | Callable[..., Any] = "soap"
    capacity: Count = 100_000
    batch_size: Annotated[int, Between(1, 2**20)] = 64
    updates_per_step: UpdateRatio = 0.125
    warmup_steps: Natural = 1000
    n_step: Annotated[int, Between(1, 1000)] = 5
    recency: NonNegative = 1.0
    target_rate: Rate = 0.05
    max_grad_norm: Positive | None = 10.0

    def resolve(self, spec: Spec, slots: int) -> Self:
        self.require_bounds(spec)
        agent = super().resolve(spec, slots)
        agent.refuse_privileged()
        weight = float(not self.reanalyze_ratio) if self.stale_plan_weight is None else self.stale_plan_weight
        if not (weight or self.reanalyze_ratio):
            raise CanterError("With agent.reanalyze_ratio and agent.stale_plan_weight both 0, the policy cannot learn.")
        if (self.prefix_steps or 0) > self.unroll:
            raise CanterError(f"agent.prefix_steps must be at most agent.unroll, {self.unroll}: no more are trained.")
        return dataclasses.replace(agent, stale_plan_weight=weight, prefix_steps=self.prefix_steps or self.unroll)

    def extras_size(self, spec: Spec) -> int:
        codec = spec.codec
        return (codec.counts[0] if lists_all(codec, self.candidates) else self.candidates) * (codec.size + 1)

    def init_networks(self, spec: Spec, rng: np.random.Generator) -> Networks:
        model = WorldModel(
            self.actor_leaves(spec),
            spec.codec,
            self.network,
            rng,
            latent=self.latent_size,
            dynamics=self.dynamics_hidden,
            heads=self.head_hidden,
            memory=self.prefix_memory_size,
            bins=self.value_bins,
            prefix_steps=self.prefix_steps or self.unroll,
            std=Std("bounded", self.std_limits),
        )
        low, high = self.std_limits
        networks = Networks(model, Consistency(self.latent_size, self.projector, self.network, rng), model)
        return self.with_std(networks, low**0.1 * high**0.9)

    def with_std(self, networks: Networks, std: float) -> Networks:
        head = networks.model.policy_head.with_std(std)
        return networks._replace(model=eqx.tree_at(lambda model: model.policy_head, networks.model, head))

    def init_optimizers(self, networks: Networks) -> Any:
        return self.stepper.init((networks.model, networks.consistency))

    def policy(self, state: State) -> PlanningPolicy:
        learner: OffPolicyState = state.learner
        gamma = schedules.linear(self.gamma, self.final_gamma, learner.clock.progress)
        numbers = gamma, self.least_value_span, self.search_sharpness, self.search_temperature
        search = Search(self.search, self.simulations, *(jnp.asarray(number, jnp.float32) for number in numbers))
        return PlanningPolicy(learner.spec, learner.normalizer, learner.networks.model, search, self.candidates)

    def read(self, learner: OffPolicyState, replay: Replay, index: Array, keys: Array) -> Unroll:
        batch = unroll(replay, index, self.unroll, self.n_step, self.gamma)
        valid = jnp.broadcast_to(batch.valid[None], batch.acted.shape)
        scale = RETURN_SIZE / learner.returns.size if self.normalize_rewards else 1.0
        return batch._replace(
            obs=self.prepare(learner, batch.obs, valid, keys[0]),
            next_obs=self.prepare(learner, batch.next_obs, valid, keys[1]),
            reward=scale * batch.reward,
            step_reward=scale * batch.step_reward,
        )

    def targets(self, learner: OffPolicyState, batch: Unroll, latents: Array, key: Array) -> Targets:
        """`latents` are those of the real states."""
        frozen, shape = learner.networks.target, batch.acted.shape
        ahead = frozen.value(frozen.represent(jax.tree.map(_rows, batch.next_obs))[0])
        value, plans = _rows(batch.reward) + _rows(batch.discount) * ahead, _rows(batch.extras)
        assert self.stale_plan_weight is not None, "`resolve` chooses it"
        trust = jnp.full(len(value), self.stale_plan_weight)
        if count := math.ceil(self.reanalyze_ratio * len(value)):
            legal = _rows(batch.obs[ACTION_MASK])[:count] if ACTION_MASK in batch.obs else None
            found, fresh = self.policy(State(learner)).plan(_rows(latents)[:count], legal, key, explores=True)
            change = select(_rows(batch.acted)[:count], self.search_value_share * (found.value - value[:count]))
            value, plans, trust = value.at[:count].add(change), plans.at[:count].set(fresh), trust.at[:count].set(1.0)
        plans = plans.reshape(*shape, -1, learner.spec.codec.size + 1)
        prefix = value_prefixes(batch.step_reward, frozen.prefix_steps)
        return Targets(value.reshape(shape), prefix, plans, trust.reshape(shape))

    def loss(
        self, trained: tuple[WorldModel, Consistency], batch: Unroll, real: Array, targets: Targets, weight: Array
    ) -> tuple[Array, tuple[Array, Metrics]]:
        model, consistency = trained
        root, auxiliary_loss = model.represent({name: value[0] for name, value in batch.obs.items()})

        def step(state: Imagined, action: Array) -> tuple[Imagined, tuple[Array, Array]]:
            state, features = model.advance(state, action)
            return state, (state.latent, features)

        imagined, features = jax.lax.scan(step, model.start(root), batch.action, unroll=self.unroll <= 5)[1]
        latents = jnp.concatenate([root[None], imagined])
        distribution = model.policy(latents, batch.obs.get(ACTION_MASK))
        log_probs = jax.vmap(distribution.log_prob, 2, 2)(targets.plans[..., :-1])
        shares = targets.plans[..., -1]
        terms = {
            "policy_loss": (-select(shares > 0, shares * log_probs).sum(-1), batch.acted),
            "entropy": (distribution.entropy(), batch.acted),
            "value_loss": (model.value.loss(latents, targets.value), batch.known),
            "prefix_loss": (model.prefix.loss(features, targets.prefix), batch.known[:-1]),
            "consistency_loss": (consistency(imagined, real[1:], batch.acted[:-1]), batch.acted[:-1]),
        }
        coefficients = {
            "policy_loss": self.policy_coef * targets.trust,
            "entropy": -self.entropy_coef * targets.trust,
            "value_loss": self.value_coef,
            "prefix_loss": self.prefix_coef,
            "consistency_loss": self.consistency_coef,
        }
        total = sum(select(mask, coefficients[name] * term).sum(0) for name, (term, mask) in terms.items())
        metrics = {name: masked_mean(term, mask) for name, (term, mask) in terms.items()}
        metrics["policy_loss"] = masked_mean(terms["policy_loss"][0], batch.acted & (targets.trust > 0))
        return masked_mean(weight * (total / self.unroll + auxiliary_loss), batch.valid), (model.value(root), metrics)

    def update(self, learner: OffPolicyState, batch: Unroll, weight: Array, key: Array) -> Update:
        model, consistency, frozen = learner.networks
        real = model.represent(jax.tree.map(_rows, batch.obs))[0].reshape(*batch.acted.shape, -1)
        targets, trained = self.targets(learner, batch, real, key), (model, consistency)
        gradients, (value, metrics) = jax.grad(self.loss, has_aux=True)(trained, batch, real, targets, weight)
        rate = self.rate(learner.clock)
        (model, consistency), optimizer, norm = self.stepper.step(trained, gradients, learner.optimizers, rate)
        networks = Networks(model, consistency, self.follow(frozen, model, learner.updates))
        metrics |= {"value": masked_mean(value, batch.valid), "gradient_norm": norm}
        return Update(networks, optimizer, jnp.abs(value - targets.value[0]), metrics)


def _rows(x: Array) -> Array:
    return x.reshape(-1, *x.shape[2:])
