"""A trajectory as the policy-gradient methods read it: whole, and then in minibatches."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from canter.agents.actor_critic import ActorCritic, Carries, Outputs, StochasticPolicy, encode_feedback
from canter.core.parallel import spread
from canter.core.reduce import select
from canter.core.stream import Transitions, transitions
from canter.core.types import Array, Trajectory
from canter.nets.encoder import Normalizer
from canter.nets.trunk import Inputs


class Rollout(NamedTuple):
    inputs: Inputs
    final_inputs: Inputs | None
    start: Carries
    action: Array
    """The flat actions, followed by any further choices that the policy noted."""
    rewards: Array
    flow: Transitions

    def final_outputs(self, model: ActorCritic, outputs: Outputs) -> Outputs | None:
        """For each last observation, as one more step on from the memory of the episode that it ends."""
        if self.final_inputs is None:
            return None
        inputs = jax.tree.map(lambda x: x.reshape(1, -1, *x.shape[2:]), self.final_inputs)
        carries = jax.tree.map(lambda x: x[:-1].reshape(-1, x.shape[-1]), outputs.carries)
        return jax.tree.map(lambda x: x.reshape(*self.flow.valid.shape, *x.shape[2:]), model(inputs, carries))


class Samples(NamedTuple):
    """What a loss reads, as `[time, batch, ...]`."""

    inputs: Inputs
    carries: Carries
    """The memories before each row."""
    action: Array
    valid: Array
    old: Any
    """The policy's distribution as this update found it."""
    old_log_prob: Array
    old_value: Array
    lag_ratio: Array
    """How much likelier the action is under `old` than under the policy that took it: 1 unless acting lags."""
    advantage: Array = None
    target: Array = None
    latest: Any = None
    """The distribution at the last pass over each sample, where the KL is measured from that."""

    def outputs(self, model: ActorCritic) -> Outputs:
        return model(self.inputs, jax.tree.map(lambda x: x[0], self.carries))


def read_rollout(
    trajectory: Trajectory, rewards: Array, policy: StochasticPolicy, normalize: Normalizer, critic_carry: Array | None
) -> Rollout:
    steps, flow = trajectory.steps, transitions(trajectory.steps)
    memory, last_action = policy.split_carry(trajectory.carry)

    def inputs(obs: dict[str, Array], present: Array, first: Array, actions: Array, rewards: Array) -> Inputs:
        # Zeros stand in for whatever an empty slot holds, so that it cannot reach a gradient.
        obs = {name: select(present, value) if value.dtype == jnp.float32 else value for name, value in obs.items()}
        feedback = select(present, encode_feedback(policy.spec, actions, rewards, first)) if policy.feedback else None
        return spread(Inputs(normalize(obs), first, feedback), axis=1)

    actions = None if last_action is None else jnp.concatenate([last_action[None], trajectory.action])
    rows = inputs(steps.obs, steps.active | steps.terminated | steps.truncated, steps.first, actions, steps.reward)
    final = None
    if steps.final_obs is not None:
        not_first = jnp.zeros_like(flow.valid)
        final = inputs(without_first(steps.final_obs), flow.replaced, not_first, trajectory.action, steps.reward[1:])
    choices = select(flow.valid, jnp.concatenate([trajectory.action, trajectory.extras[..., 1:]], -1))
    return Rollout(rows, final, Carries(memory, critic_carry), choices, rewards, flow)


def minibatches(samples: Samples, length: int, size: int, key: Array) -> tuple[Array, Callable[[Array], Samples]]:
    """Shuffles sequences of `length` rows. Returns each minibatch's numbers, and a function that fetches one.

    Where minibatches of at most `size` rows do not divide the samples, masked rows fill them up.
    """

    def cut(x: Array) -> Array:
        return x.reshape(-1, length, *x.shape[1:]).swapaxes(1, 2).reshape(-1, length, *x.shape[2:])

    sequences = jax.tree.map(cut, samples)
    total = len(sequences.valid)
    count = -(-total // (size // length))
    padded = -(-total // count) * count

    def fetch(numbers: Array) -> Samples:
        batch: Samples = jax.tree.map(lambda x: jnp.take(x, numbers, 0, mode="clip").swapaxes(0, 1), sequences)
        return spread(batch._replace(valid=batch.valid & (numbers < total)[None]), axis=1)

    order = jnp.argsort(jax.random.bits(key, (padded,))) if count > 1 else jnp.arange(padded)
    return order.reshape(count, -1), fetch


def unshuffle(parts: Any, order: Array, shape: tuple[int, ...]) -> Any:
    """From what each minibatch of `order` gave, `[minibatches, length, size, ...]`, back to the rollout's `shape`."""

    def restore(x: Array) -> Array:
        length, (steps, slots) = x.shape[1], shape
        sequences = x.swapaxes(1, 2).reshape(-1, length, *x.shape[3:])[jnp.argsort(order.ravel())]
        cut = sequences[: steps * slots // length].reshape(-1, slots, length, *x.shape[3:])
        return cut.swapaxes(1, 2).reshape(steps, slots, *x.shape[3:])

    return jax.tree.map(restore, parts)


def without_first(rows: Any) -> Any:
    return jax.tree.map(lambda x: x[1:], rows)


def without_last(rows: Any) -> Any:
    return jax.tree.map(lambda x: x[:-1], rows)
