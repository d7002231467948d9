"""The learned model of EfficientZero (Ye et al., 2021)."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from canter.core.reduce import masked_mean, masked_variance, select
from canter.core.spaces import ActionCodec, Leaf
from canter.core.types import Array
from canter.nets.encoder import Observations, one_hot
from canter.nets.heads import ActionHead, Std
from canter.nets.layers import MLP, Linear, Norm
from canter.nets.memory import Cell, Memory
from canter.nets.settings import Network
from canter.nets.trunk import Trunk
from canter.ops.distributions import Hybrid
from canter.ops.supports import compress, expand, expectation, two_hot


class Block(eqx.Module):
    """An MLP and a dense layer."""

    body: MLP
    output: Linear

    def __init__(
        self, inputs: int, outputs: int, settings: Network, rng: np.random.Generator, gain: float = 1.0
    ) -> None:
        self.body = MLP(inputs, settings, rng)
        self.output = Linear.create(self.body.size, outputs, rng, gain=gain)

    def __call__(self, x: Array) -> Array:
        return self.output(self.body(x))


class ScalarHead(eqx.Module):
    """A number as two-hot bins, one apart, over its compressed size."""

    block: Block

    @property
    def _limit(self) -> float:
        return (len(self.block.output.bias) - 1) / 2

    def __call__(self, features: Array) -> Array:
        return expand(expectation(self.block(features), self._limit))

    def loss(self, features: Array, target: Array) -> Array:
        logits = self.block(features)
        return -(two_hot(compress(target), logits.shape[-1], self._limit) * jax.nn.log_softmax(logits)).sum(-1)


class Imagined(NamedTuple):
    """A state some steps on from a real one."""

    latent: Array
    memory: Array
    prefix: Array
    """The sum of the rewards since `memory` was last cleared."""
    depth: Array


class WorldModel(eqx.Module):
    representation: Trunk
    to_latent: Linear
    dynamics: Block
    norm: Norm
    cell: Cell
    prefix: ScalarHead
    value: ScalarHead
    policy_body: MLP
    policy_head: ActionHead
    prefix_steps: int = eqx.field(static=True)

    def __init__(
        self,
        leaves: Sequence[Leaf],
        codec: ActionCodec,
        settings: Network,
        rng: np.random.Generator,
        *,
        latent: int,
        dynamics: tuple[int, ...],
        heads: tuple[int, ...],
        memory: int,
        bins: int,
        prefix_steps: int,
        std: Std,
    ) -> None:
        head = dataclasses.replace(settings, hidden=heads)
        self.representation = Trunk(leaves, settings, rng)
        self.to_latent = Linear.create(self.representation.size, latent, rng)
        inputs = latent + codec.continuous + sum(codec.counts)
        self.dynamics = Block(inputs, latent, dataclasses.replace(settings, hidden=dynamics), rng, 0.3)
        self.norm = Norm.create(latent, centres=False)
        self.cell = Memory("lstm", latent, memory, 1, rng).cells[0]
        self.prefix, self.value = (ScalarHead(Block(size, bins, head, rng, 0.0)) for size in (memory, latent))
        self.policy_body = MLP(latent, head, rng)
        self.policy_head = ActionHead.create(self.policy_body.size, codec, head, rng, std=std, state_dependent=True)
        self.prefix_steps = prefix_steps

    def represent(self, obs: Observations) -> tuple[Array, Array]:
        """The latent states of a batch of observations, and the auxiliary loss."""
        features, loss = self.representation.of_batch(obs)
        return self.norm(self.to_latent(features)), loss

    def policy(self, latent: Array, legal: Array | None = None) -> Hybrid:
        """Its continuous part comes before tanh."""
        return self.policy_head(self.policy_body(latent), legal)

    def start(self, latent: Array) -> Imagined:
        count, size = len(latent), 2 * len(self.cell.from_state.weight)
        return Imagined(latent, jnp.zeros((count, size)), jnp.zeros(count), jnp.zeros(count, jnp.int32))

    def advance(self, state: Imagined, action: Array) -> tuple[Imagined, Array]:
        """The state after a flat action, with the prefix that its reward adds to, and the features of the new one."""
        continuous, choices = jnp.split(action, [self.policy_head.continuous], -1)
        parts = [state.latent, 2 * continuous]  # against a latent state of many numbers, a few would barely count
        if self.policy_head.counts:
            parts.append(2 * one_hot(choices, self.policy_head.counts))
        latent = self.norm(state.latent + self.dynamics(jnp.concatenate(parts, -1)))
        memory, prefix = (select(state.depth % self.prefix_steps > 0, x) for x in (state.memory, state.prefix))
        memory, features = self.cell.step(memory, self.cell.from_input(latent))
        return Imagined(latent, memory, prefix, state.depth + 1), features

    def imagine(self, state: Imagined, action: Array) -> tuple[Array, Imagined]:
        """The reward of an action, and the state after it."""
        state, features = self.advance(state, action)
        prefix = self.prefix(features)
        return prefix - state.prefix, state._replace(prefix=prefix)


class Consistency(eqx.Module):
    """Draws imagined states towards the real ones, as SimSiam does (Chen and He, 2021)."""

    projector: Block
    predictor: Block

    def __init__(self, latent: int, layers: tuple[int, ...], settings: Network, rng: np.random.Generator) -> None:
        size = layers[-1] if layers else latent
        self.projector = Block(latent, size, dataclasses.replace(settings, hidden=layers[:-1]), rng)
        self.predictor = Block(size, size, dataclasses.replace(settings, hidden=(max(size // 2, 1),)), rng)

    def __call__(self, imagined: Array, real: Array, valid: Array) -> Array:
        """The negative cosine. Projections are standardised over the batch, or they would all become the same."""
        goal = jax.lax.stop_gradient(self.projector(real))
        mean, scale = masked_mean(goal, valid), jax.lax.rsqrt(masked_variance(goal, valid) + 1e-4)
        guess = self.predictor((self.projector(imagined) - mean) * scale)
        goal = (goal - mean) * scale
        squares = jnp.square(guess).sum(-1) * jnp.square(goal).sum(-1)
        return -(guess * goal).sum(-1) * jax.lax.rsqrt(squares + 1e-8)
