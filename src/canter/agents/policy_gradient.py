"""The update that the policy-gradient methods share: estimate advantages, then descend a loss in minibatches."""

import abc
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from canter.agents.actor_critic import ActorCritic, Outputs
from canter.agents.base import Metrics
from canter.agents.on_policy import OnPolicy, OnPolicyState, Training
from canter.agents.samples import Rollout, Samples, minibatches, read_rollout, unshuffle, without_first, without_last
from canter.core.agent import State
from canter.core.reduce import masked_mean, masked_variance, select
from canter.core.stream import transitions
from canter.core.types import Array, Clock, Trajectory
from canter.nets.curvature import measure_curvature
from canter.nets.encoder import shift_images
from canter.ops.distributions import Gaussian
from canter.ops.losses import bounds_excess
from canter.ops.moments import Moments
from canter.ops.returns import Estimate, gae, outcome_values
from canter.optim import schedules
from canter.optim.optimizer import Optimizer

LARGEST_LAG_RATIO = 2.0
ACTOR, CRITIC = 0, 1


class PolicyGradient(OnPolicy):
    """A subclass supplies the policy's loss, and may replace the advantage estimator."""

    @abc.abstractmethod
    def policy_loss(self, log_prob: Array, samples: Samples) -> tuple[Array, Metrics]:
        """The loss of each sample, and diagnostics to average over the samples."""

    def estimate(self, rollout: Rollout, values: Array, outcomes: Array, lag_ratio: Array) -> Estimate:
        rewards, flow = rollout.rewards, rollout.flow
        return gae(
            rewards=rewards, values=values, outcomes=outcomes, flow=flow, gamma=self.gamma, decay=self.gae_lambda
        )

    def weighted_advantage(self, samples: Samples) -> Array:
        """Weights a lagged policy's samples towards the current one, as decoupled PPO does (Hilton et al., 2022)."""
        return samples.advantage * jnp.minimum(samples.lag_ratio, LARGEST_LAG_RATIO)

    def values(self, model: ActorCritic, outputs: Outputs, action: Array, arriving: bool) -> Array:
        """The value of the states in which `action` is taken, or with `arriving` of those that it leads to."""
        return model.critic.head(outputs.value_features)

    def value_loss(self, model: ActorCritic, outputs: Outputs, batch: Samples) -> Array:
        head = model.critic.head
        return head.loss(outputs.value_features, target=batch.target, old=batch.old_value, clip=self.value_clip)

    def further_loss(self, model: ActorCritic, outputs: Outputs, batch: Samples) -> tuple[Array, Metrics]:
        return outputs.auxiliary_loss, {}

    def learn(self, state: State, trajectory: Trajectory, clock: Clock, key: Array) -> tuple[State, Metrics]:
        scheduled = dataclasses.replace(
            self,
            entropy_coef=schedules.linear(self.entropy_coef, self.final_entropy_coef, clock.progress),
            gae_lambda=schedules.linear(self.gae_lambda, self.final_gae_lambda, clock.progress),
        )
        return OnPolicy.learn(scheduled, state, trajectory, clock, key)

    def improve(self, state: State, trajectory: Trajectory, clock: Clock, key: Array) -> tuple[State, Metrics]:
        learner: OnPolicyState = state.learner
        steps, flow = trajectory.steps, transitions(trajectory.steps)
        rewards, returns = self.shaped_rewards(steps, flow), learner.returns
        if self.normalize_rewards:
            returns = returns.update(rewards.sum(-1), flow, steps.first, self.gamma)
            rewards /= returns.size
        # The update sees observations as the policy saw them, except that the first has no statistics but its own.
        normalizer = learner.normalizer.update(without_last(steps.obs), flow.valid)
        as_seen = learner.normalizer.or_else(normalizer)
        rollout = read_rollout(trajectory, rewards, self.policy(state), as_seen, learner.critic_carry)

        outputs = learner.training.model(rollout.inputs, rollout.start)
        old = without_last(outputs.distribution)
        old_log_prob = select(flow.valid, old.log_prob(rollout.action))
        lag_ratio = jnp.exp(select(flow.valid, old_log_prob - trajectory.extras[..., 0]))
        values, estimate = self.assess(learner.training.model, outputs, rollout, learner.values, lag_ratio)
        moments = learner.values.update(estimate.target, flow.valid) if self.normalize_values else learner.values
        carries = jax.tree.map(lambda x, later: jnp.concatenate([x[None], later[:-2]]), rollout.start, outputs.carries)
        inputs, old_value = without_last(rollout.inputs), moments.normalize(values)
        samples = Samples(inputs, carries, rollout.action, flow.valid, old, old_log_prob, old_value, lag_ratio)

        training = learner.training
        if self.schedule != "adaptive":
            training = training._replace(rate=self._scheduled(self.learning_rate, clock))
        if self.critic_epochs:
            size = (self.critic_minibatch_size or 0) * learner.spec.width
            fixed, keys = self._with_targets(samples, estimate, moments), jax.random.split(key + 1, self.critic_epochs)
            training, _ = jax.lax.scan(
                lambda training, key: (self._epoch(training, fixed, clock, key, CRITIC, size)[0], None), training, keys
            )

        def epoch(carried: tuple[Training, Estimate, Any], row: tuple[Array, Array]) -> tuple[Any, Metrics]:
            (training, estimate, latest), (is_last, key) = carried, row
            batch = self._with_targets(samples, estimate, moments)._replace(latest=latest)
            training, metrics, latest = self._epoch(training, batch, clock, key, ACTOR if self.critic_epochs else None)

            def recompute() -> Estimate:
                outputs = training.model(rollout.inputs, rollout.start)
                return self.assess(training.model, outputs, rollout, moments, lag_ratio)[1]

            if self.recompute_advantages:
                estimate = jax.lax.cond(is_last, lambda: estimate, recompute)
            return (training, estimate, latest), metrics

        rows = jnp.arange(self.epochs) == self.epochs - 1, jax.random.split(key, self.epochs)
        start: Any = training, estimate, old if self.kl_since == "epoch" else None
        (training, *_), metrics = jax.lax.scan(epoch, start, rows)
        metrics = {name: by_epoch[-1] for name, by_epoch in metrics.items()}
        training = self._adapt("update", training, metrics["kl"], clock)

        error, spread = (masked_variance(each, flow.valid) for each in (estimate.target - values, estimate.target))
        metrics |= {"learning_rate": training.rate, "explained_variance": 1 - (error / (spread + 1e-8)).mean()}
        critic_carry = None if outputs.carries.critic is None else outputs.carries.critic[-2]
        return State(OnPolicyState(training, normalizer, moments, returns, critic_carry, learner.spec)), metrics

    def assess(
        self, model: ActorCritic, outputs: Outputs, rollout: Rollout, moments: Moments, lag_ratio: Array
    ) -> tuple[Array, Estimate]:
        """The value of each transition's start, and the estimate that follows from it."""

        def value(outputs: Outputs | None, arriving: bool) -> Array:
            return outputs and moments.denormalize(self.values(model, outputs, rollout.action, arriving))

        values, final = value(without_last(outputs), False), value(rollout.final_outputs(model, outputs), True)
        outcomes = outcome_values(value(without_first(outputs), True), final, rollout.flow)
        return values, self.estimate(rollout, values, outcomes, lag_ratio)

    def _with_targets(self, samples: Samples, estimate: Estimate, moments: Moments) -> Samples:
        advantage = estimate.advantage.sum(-1)
        if self.normalize_advantages:
            std = jnp.sqrt(masked_variance(advantage, samples.valid))
            advantage = (advantage - masked_mean(advantage, samples.valid)) / (std + 1e-8)
        return samples._replace(advantage=advantage, target=moments.normalize(estimate.target))

    def _epoch(
        self, training: Training, samples: Samples, clock: Clock, key: Array, only: int | None, size: int = 0
    ) -> tuple[Training, Metrics, Any]:
        """One pass, which changes the whole model or `only` one part. Also gives the next `Samples.latest`."""
        assert self.sequence_length is not None
        assert self.minibatch_size is not None
        size = max(size or self.minibatch_size, self.sequence_length)
        order, fetch = minibatches(samples, self.sequence_length, size, key)

        def adapt(moment: str, training: Training, metrics: Metrics) -> Training:
            return training if only == CRITIC else self._adapt(moment, training, metrics["kl"], clock)

        def descend(training: Training, numbers: Array) -> tuple[Training, Any]:
            batch, own_key = fetch(numbers), jax.random.fold_in(key, numbers[0])
            training, metrics, latest = self._descend(training, batch, clock, own_key, only)
            return adapt("minibatch", training, metrics), (metrics, None if samples.latest is None else latest)

        training, results = jax.lax.scan(descend, training, order)
        metrics, latest = results
        metrics = {name: values.mean() for name, values in metrics.items()}
        return adapt("epoch", training, metrics), metrics, unshuffle(latest, order, samples.valid.shape)

    def _descend(
        self, training: Training, batch: Samples, clock: Clock, key: Array, only: int | None
    ) -> tuple[Training, Metrics, Any]:
        model, split = training.model, self.optimized_parts
        gradients, (metrics, latest) = jax.grad(self.loss, has_aux=True)(model, batch, key)
        critic_rate = self.learning_rate if self.critic_learning_rate is None else self.critic_learning_rate
        rates = training.rate, self._scheduled(critic_rate, clock)
        inputs = [(self.stepper, self.critic_stepper), split(model), split(gradients), training.optimizers, rates]
        if self.stepper.needs_curvature:
            curvature = measure_curvature(lambda model: self._surprise(model, batch, key), model, batch.valid.sum())
            inputs.append(split(curvature))
        stepped = list(map(Optimizer.step, *inputs))
        if only is not None:  # the compiler drops the work on the other part
            stepped[1 - only] = model[1 - only], training.optimizers[1 - only], 0.0
        parts, optimizers, norms = zip(*stepped, strict=True)
        model = parts[0] if self.has_one_optimizer else ActorCritic(*parts)
        return Training(model, optimizers, training.rate), metrics | {"gradient_norm": norms[0]}, latest

    def _surprise(self, model: ActorCritic, batch: Samples, key: Array) -> Array:
        """The summed negative log-likelihood of the model's own samples, whose gradients give its Fisher matrix."""
        outputs, (action_key, value_key) = batch.outputs(model), jax.random.split(key)
        action = jax.lax.stop_gradient(outputs.distribution.sample(action_key))
        value = jax.lax.stop_gradient(model.critic.head(outputs.value_features))
        target = value + jax.random.normal(value_key, value.shape)
        value_loss = model.critic.head.loss(outputs.value_features, target=target, old=value, clip=None)
        return select(batch.valid, value_loss - outputs.distribution.log_prob(action)).sum()

    def loss(self, model: ActorCritic, batch: Samples, key: Array) -> tuple[Array, tuple[Metrics, Any]]:
        """The loss, and beside it the diagnostics and the distribution."""
        outputs = batch.outputs(model)
        distribution = outputs.distribution
        policy_loss, terms = self.policy_loss(select(batch.valid, distribution.log_prob(batch.action)), batch)
        value_loss, entropy = self.value_loss(model, outputs, batch), distribution.entropy()
        kl = batch.old.kl(distribution)
        total, further = self.further_loss(model, outputs, batch)
        total += policy_loss + self.value_coef * value_loss - self.entropy_coef * entropy + self.kl_coef * kl
        terms |= further | {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy, "kl": kl}
        if batch.latest is not None:
            terms["kl"] = batch.latest.kl(distribution)
        if head := model.actor.value:
            own = head.loss(outputs.actor_features, target=batch.target, old=batch.old_value, clip=self.value_clip)
            total += self.actor_value_coef * own
        if isinstance(gaussian := distribution.continuous, Gaussian):
            terms["std"] = jnp.exp(gaussian.log_std).mean(-1)
            total += self.bounds_coef * bounds_excess(gaussian.mean, self.bounds_limit)
        if self.random_shift:
            terms["consistency_loss"] = self._inconsistency(model, outputs, batch, key)
            total += self.consistency_coef * terms["consistency_loss"]
        means = {name: masked_mean(term, batch.valid) for name, term in terms.items()}
        return masked_mean(total, batch.valid), (means, distribution)

    def _inconsistency(self, model: ActorCritic, outputs: Outputs, batch: Samples, key: Array) -> Array:
        """How far the outputs move when the images are shifted, as in DrAC (Raileanu et al., 2021)."""
        leaves, head = (model.critic.trunk or model.actor.trunk).encoder.leaves, model.critic.head
        inputs = batch.inputs._replace(obs=shift_images(batch.inputs.obs, leaves, self.random_shift, key))
        shifted = batch._replace(inputs=inputs).outputs(model)
        distribution, value = jax.lax.stop_gradient((outputs.distribution, head(outputs.value_features)))
        return distribution.kl(shifted.distribution) + 0.5 * jnp.square(head(shifted.value_features) - value).sum(-1)

    def _scheduled(self, rate: Array, clock: Clock) -> Array:
        if self.schedule == "linear":
            rate = schedules.linear_with_floor(rate, self.min_learning_rate, clock.progress)
        return jnp.asarray(rate, jnp.float32)

    def _adapt(self, moment: str, training: Training, kl: Array, clock: Clock) -> Training:
        if self.schedule != "adaptive" or self.adapt_every != moment:
            return training
        target = schedules.linear(self.target_kl, self.final_target_kl, clock.progress)
        ceiling = self.learning_rate if self.max_learning_rate is None else self.max_learning_rate
        rate = schedules.steer(training.rate, kl=kl, target=target, low=self.min_learning_rate, high=ceiling)
        return training._replace(rate=rate)
