"""Everything between normalised observations and the heads."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from canter.core.spaces import Leaf
from canter.core.types import Array
from canter.nets.encoder import CustomEncoder, Encoder, Observations, make_encoder
from canter.nets.layers import MLP, Norm
from canter.nets.memory import Memory
from canter.nets.settings import Network


class Inputs(NamedTuple):
    """Sequences `[time, batch, ...]` for a trunk to read."""

    obs: Observations
    first: Array
    feedback: Array | None = None
    """The last action and reward, where the network is fed them."""


class Features(NamedTuple):
    values: Array
    carries: Array | None
    """The memory after each row."""
    auxiliary_loss: Array


class Trunk(eqx.Module):
    """An encoder and an MLP, with optional memory before or after the MLP."""

    encoder: Encoder | CustomEncoder
    mlp: MLP
    memory: Memory | None
    memory_norm: Norm | None
    memory_first: bool = eqx.field(static=True)
    size: int = eqx.field(static=True)

    def __init__(
        self,
        leaves: Sequence[Leaf],
        settings: Network,
        rng: np.random.Generator,
        *,
        feedback_size: int = 0,
        make_memory: Callable[[int], Memory] | None = None,
        memory_first: bool = False,
    ) -> None:
        self.encoder = make_encoder(leaves, settings, rng)
        self.memory_first = memory_first
        size = self.encoder.size + feedback_size
        memory = make_memory(size) if make_memory and memory_first else None
        self.mlp = MLP(memory.size + settings.skip_over_memory * size if memory else size, settings, rng)
        self.size = self.mlp.size
        if make_memory and not memory_first:
            memory = make_memory(self.mlp.size + settings.skip_to_memory * size)
            self.size = memory.size + settings.skip_over_memory * size
        self.memory, self.memory_norm = memory, Norm.create(memory.size) if memory and settings.memory_norm else None

    @property
    def carry_size(self) -> int:
        return self.memory.carry_size if self.memory else 0

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(leaf.name for leaf in self.encoder.leaves)

    def __call__(self, inputs: Inputs, carry: Array | None) -> Features:
        batch = inputs.first.shape

        def rows(x: Array) -> Array:
            return x.reshape(inputs.first.size, *x.shape[2:])

        x, loss = self.encoder({name: rows(inputs.obs[name]) for name in self.names})
        if inputs.feedback is not None:
            x = jnp.concatenate([x, rows(inputs.feedback)], -1)
        if not self.memory:
            return Features(self.mlp(x).reshape(*batch, -1), None, loss.reshape(batch))
        encoded, settings = x, self.mlp.settings
        if not self.memory_first:
            x = jnp.concatenate([self.mlp(x), *[encoded] * settings.skip_to_memory], -1)
        x, carries = self.memory(x.reshape(*batch, -1), carry, inputs.first)
        x = self.memory_norm(rows(x)) if self.memory_norm else rows(x)
        x = jnp.concatenate([x, *[encoded] * settings.skip_over_memory], -1)
        x = self.mlp(x) if self.memory_first else x
        return Features(x.reshape(*batch, -1), carries, loss.reshape(batch))

    def of_batch(self, obs: Observations) -> tuple[Array, Array]:
        """For a trunk without memory, the features and the auxiliary loss of single observations `[batch, ...]`."""
        features, loss = self.encoder(obs)
        return self.mlp(features), loss
