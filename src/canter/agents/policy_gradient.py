"""The update that the policy-gradient methods share: estimate advantages, then descend a loss in minibatches."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from canter.agents.actor_critic import ActorCritic, Carries, Outputs, encode_feedback
from canter.agents.base import Metrics
from canter.agents.on_policy import OnPolicy, OnPolicyState, Training
from canter.core.agent import State
from canter.core.parallel import spread
from canter.core.reduce import masked_mean, masked_variance, select
from canter.core.stream import Transitions, transitions
from canter.core.types import Array, Clock, Trajectory
from canter.nets.encoder import Normalizer, shift_images
from canter.nets.trunk import Inputs
from canter.ops.distributions import Gaussian, Hybrid
from canter.ops.losses import bounds_excess
from canter.ops.moments import Moments
from canter.ops.returns import Estimate, gae, outcome_values
from canter.optim import schedules


class Rollout(NamedTuple):
    """A trajectory as the networks read it."""

    inputs: Inputs
    final_inputs: Inputs | None
    start: Carries
    rewards: Array
    flow: Transitions


class Samples(NamedTuple):
    """What the loss reads, as `[time, batch, ...]`."""

    inputs: Inputs
    carries: Carries
    """The memories before each row."""
    action: Array
    valid: Array
    old: Hybrid
    """The policy as this update found it."""
    old_log_prob: Array
    old_value: Array
    lag_ratio: Array
    """How much likelier the action is under `old` than under the policy that took it: 1 unless acting lags."""
    advantage: Array = None
    target: Array = None


class PolicyGradient(OnPolicy):
    """A subclass supplies the policy's loss, and may replace the advantage estimator."""

    @abc.abstractmethod
    def policy_loss(self, log_prob: Array, samples: Samples) -> tuple[Array, Metrics]:
        """The loss of each sample, and diagnostics to average over the samples."""

    def estimate(self, rollout: Rollout, values: Array, outcomes: Array, lag_ratio: Array) -> Estimate:
        return gae(
            rewards=rollout.rewards,
            values=values,
            outcomes=outcomes,
            flow=rollout.flow,
            gamma=self.gamma,
            decay=self.gae_lambda,
        )

    def improve(self, state: State, trajectory: Trajectory, clock: Clock, key: Array) -> tuple[State, Metrics]:
        learner: OnPolicyState = state.learner
        flow = transitions(trajectory.steps)
        normalizer = learner.normalizer.update(_without_last(trajectory.steps.obs), flow.valid)
        rewards = select(flow.valid, self.shape_rewards(trajectory.steps.reward[1:].reshape(*flow.valid.shape, -1)))
        returns = learner.returns
        if self.normalize_rewards:
            returns = returns.update(rewards.sum(-1), flow, trajectory.steps.first, self.gamma)
            rewards /= returns.size
        rollout = self._read(state, trajectory, normalizer, rewards, flow)

        outputs = learner.training.model(rollout.inputs, rollout.start)
        old = _without_last(outputs.distribution)
        old_log_prob = select(flow.valid, old.log_prob(trajectory.action))
        lag_ratio = jnp.exp(select(flow.valid, old_log_prob - trajectory.extras[..., 0]))
        before = jax.tree.map(
            lambda start, later: jnp.concatenate([start[None], later[:-2]]), rollout.start, outputs.carries
        )
        values, estimate = self._evaluate(learner.training.model, outputs, rollout, learner.values, lag_ratio)
        moments = learner.values.update(estimate.target, flow.valid) if self.normalize_values else learner.values
        inputs, action = _without_last(rollout.inputs), select(flow.valid, trajectory.action)
        samples = Samples(inputs, before, action, flow.valid, old, old_log_prob, moments.normalize(values), lag_ratio)

        def epoch(
            carried: tuple[Training, Estimate], row: tuple[Array, Array]
        ) -> tuple[tuple[Training, Estimate], Metrics]:
            (training, estimate), (is_last, key) = carried, row
            training, metrics = self._epoch(training, self._with_targets(samples, estimate, moments), clock, key)
            if self.recompute_advantages:
                model = training.model
                estimate = jax.lax.cond(
                    is_last,
                    lambda: estimate,
                    lambda: self._evaluate(model, model(rollout.inputs, rollout.start), rollout, moments, lag_ratio)[1],
                )
            return (training, estimate), metrics

        training = learner.training
        if self.schedule != "adaptive":
            training = training._replace(rate=self._scheduled(self.learning_rate, clock))
        rows = jnp.arange(self.epochs) == self.epochs - 1, jax.random.split(key, self.epochs)
        (training, _), metrics = jax.lax.scan(epoch, (training, estimate), rows)
        metrics = {name: by_epoch[-1] for name, by_epoch in metrics.items()}
        training = self._adapt("update", training, metrics["kl"], clock)

        unexplained = masked_variance(estimate.target - values, flow.valid) / (
            masked_variance(estimate.target, flow.valid) + 1e-8
        )
        metrics |= {"learning_rate": training.rate, "explained_variance": 1 - unexplained.mean()}
        critic_carry = None if outputs.carries.critic is None else outputs.carries.critic[-2]
        return State(OnPolicyState(training, normalizer, moments, returns, critic_carry, learner.spec)), metrics

    def _read(
        self, state: State, trajectory: Trajectory, updated: Normalizer, rewards: Array, flow: Transitions
    ) -> Rollout:
        learner, steps = state.learner, trajectory.steps
        # The update sees observations as the policy saw them, except that the first has no statistics but its own.
        kept = {
            name: jax.tree.map(
                lambda old, new, seen=moments.seen: jnp.where(seen > 0, old, new), moments, updated.moments[name]
            )
            for name, moments in learner.normalizer.moments.items()
        }
        normalize = Normalizer(kept, updated.clip)
        memory, last_action = self.policy(state).split_carry(trajectory.carry)
        feedback = final_feedback = None
        not_first = jnp.zeros_like(flow.valid)
        if last_action is not None:
            feedback = encode_feedback(
                learner.spec, jnp.concatenate([last_action[None], trajectory.action]), steps.reward, steps.first
            )
            final_feedback = encode_feedback(learner.spec, trajectory.action, steps.reward[1:], not_first)
        present = steps.active | steps.terminated | steps.truncated
        inputs = Inputs(
            normalize({name: _blank(value, present) for name, value in steps.obs.items()}), steps.first, feedback
        )
        final = None
        if steps.final_obs is not None:
            final = Inputs(
                normalize({name: _blank(value[1:], flow.replaced) for name, value in steps.final_obs.items()}),
                not_first,
                final_feedback,
            )
        return Rollout(
            spread(inputs, axis=1), spread(final, axis=1), Carries(memory, learner.critic_carry), rewards, flow
        )

    def _evaluate(
        self, model: ActorCritic, outputs: Outputs, rollout: Rollout, moments: Moments, lag_ratio: Array
    ) -> tuple[Array, Estimate]:
        """The value of each transition's start, and the estimate that follows from it."""
        values, final_values = moments.denormalize(model.critic.head(outputs.value_features)), None
        if rollout.final_inputs is not None:
            # Each last observation is one more step on from the memory of the episode that it ends.
            inputs = jax.tree.map(lambda x: x.reshape(1, -1, *x.shape[2:]), rollout.final_inputs)
            carries = jax.tree.map(lambda x: x[:-1].reshape(-1, x.shape[-1]), outputs.carries)
            final_values = moments.denormalize(model.critic.head(model(inputs, carries).value_features)).reshape(
                values[1:].shape
            )
        return values[:-1], self.estimate(
            rollout, values[:-1], outcome_values(values, final_values, rollout.flow), lag_ratio
        )

    def _with_targets(self, samples: Samples, estimate: Estimate, moments: Moments) -> Samples:
        advantage = estimate.advantage.sum(-1)
        if self.normalize_advantages:
            advantage = (advantage - masked_mean(advantage, samples.valid)) / (
                jnp.sqrt(masked_variance(advantage, samples.valid)) + 1e-8
            )
        return samples._replace(advantage=advantage, target=moments.normalize(estimate.target))

    def _epoch(self, training: Training, samples: Samples, clock: Clock, key: Array) -> tuple[Training, Metrics]:
        """One shuffled pass. Where the minibatches do not divide the rollout, masked rows fill the last."""
        assert self.sequence_length is not None
        assert self.minibatch_size is not None
        length = self.sequence_length
        sequences = jax.tree.map(
            lambda x: x.reshape(-1, length, *x.shape[1:]).swapaxes(1, 2).reshape(-1, length, *x.shape[2:]), samples
        )
        total = len(sequences.valid)
        count = -(-total // (self.minibatch_size // length))
        padded = -(-total // count) * count
        order = jnp.argsort(jax.random.bits(key, (padded,))) if count > 1 else jnp.arange(padded)

        def descend(training: Training, rows: Array) -> tuple[Training, Metrics]:
            batch: Samples = jax.tree.map(lambda x: jnp.take(x, rows, 0, mode="clip").swapaxes(0, 1), sequences)
            batch = spread(batch._replace(valid=batch.valid & (rows < total)[None]), axis=1)
            training, metrics = self.descend(training, batch, clock, jax.random.fold_in(key, rows[0]))
            return self._adapt("minibatch", training, metrics["kl"], clock), metrics

        training, metrics = jax.lax.scan(descend, training, order.reshape(count, -1))
        metrics = {name: values.mean() for name, values in metrics.items()}
        return self._adapt("epoch", training, metrics["kl"], clock), metrics

    def descend(self, training: Training, batch: Samples, clock: Clock, key: Array) -> tuple[Training, Metrics]:
        """One gradient step."""
        gradients, metrics = jax.grad(self.loss, has_aux=True)(training.model, batch, key)
        critic_rate = self._scheduled(
            self.learning_rate if self.critic_learning_rate is None else self.critic_learning_rate, clock
        )
        inputs = (
            self.optimized_parts(training.model),
            self.optimized_parts(gradients),
            training.optimizers,
            (training.rate, critic_rate),
        )
        parts, optimizers, norms = zip(*map(self.stepper.step, *inputs), strict=True)
        model = parts[0] if self.shared else ActorCritic(*parts)
        return Training(model, optimizers, training.rate), metrics | {"gradient_norm": norms[0]}

    def loss(self, model: ActorCritic, batch: Samples, key: Array) -> tuple[Array, Metrics]:
        carries = jax.tree.map(lambda x: x[0], batch.carries)
        outputs = model(batch.inputs, carries)
        distribution = outputs.distribution
        policy_loss, terms = self.policy_loss(select(batch.valid, distribution.log_prob(batch.action)), batch)
        value_loss = model.critic.head.loss(
            outputs.value_features, target=batch.target, old=batch.old_value, clip=self.value_clip
        )
        terms |= {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": distribution.entropy(),
            "kl": batch.old.kl(distribution),
        }
        total = (
            policy_loss
            + self.value_coef * value_loss
            - self.entropy_coef * terms["entropy"]
            + self.kl_coef * terms["kl"]
        )
        total += outputs.auxiliary_loss
        if isinstance(distribution.continuous, Gaussian):
            terms["std"] = jnp.exp(distribution.continuous.log_std).mean(-1)
            total += self.bounds_coef * bounds_excess(distribution.continuous.mean, self.bounds_limit)
        if self.random_shift:  # DrAC (Raileanu et al., 2021)
            leaves = (model.critic.trunk or model.actor.trunk).encoder.leaves
            shifted = model(
                batch.inputs._replace(obs=shift_images(batch.inputs.obs, leaves, self.random_shift, key)), carries
            )
            drift = model.critic.head(shifted.value_features) - jax.lax.stop_gradient(
                model.critic.head(outputs.value_features)
            )
            terms["consistency_loss"] = jax.lax.stop_gradient(distribution).kl(shifted.distribution) + 0.5 * jnp.square(
                drift
            ).sum(-1)
            total += self.consistency_coef * terms["consistency_loss"]
        return masked_mean(total, batch.valid), {name: masked_mean(term, batch.valid) for name, term in terms.items()}

    def _scheduled(self, rate: Array, clock: Clock) -> Array:
        if self.schedule == "linear":
            rate = schedules.linear_with_floor(rate, self.min_learning_rate, clock.progress)
        return jnp.asarray(rate, jnp.float32)

    def _adapt(self, moment: str, training: Training, kl: Array, clock: Clock) -> Training:
        if self.schedule != "adaptive" or self.adapt_every != moment:
            return training
        target = schedules.linear(self.target_kl, self.final_target_kl, clock.progress)
        ceiling = self.learning_rate if self.max_learning_rate is None else self.max_learning_rate
        return training._replace(
            rate=schedules.steer(training.rate, kl=kl, target=target, low=self.min_learning_rate, high=ceiling)
        )


def _without_last(rows: Any) -> Any:
    return jax.tree.map(lambda x: x[:-1], rows)


def _blank(value: Array, present: Array) -> Array:
    """Zeros in place of whatever an empty slot holds, so that it cannot reach a gradient."""
    return select(present, value) if jnp.issubdtype(value.dtype, jnp.floating) else value
