"""Everything between normalised observations and the heads."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from canter.core.spaces import Leaf
from canter.core.types import Array
from canter.nets.encoder import CustomEncoder, Encoder, Observations, make_encoder
from canter.nets.layers import MLP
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
    memory_first: bool = eqx.field(static=True)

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
        self.mlp = MLP(memory.size if memory else size, settings, rng)
        self.memory = make_memory(self.mlp.size) if make_memory and not memory_first else memory

    @property
    def size(self) -> int:
        return self.memory.size if self.memory and not self.memory_first else self.mlp.size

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
        carries = None
        if not (self.memory and self.memory_first):
            x = self.mlp(x)
        if self.memory:
            x, carries = self.memory(x.reshape(*batch, -1), carry, inputs.first)
            x = self.mlp(rows(x)) if self.memory_first else x
        return Features(x.reshape(*batch, -1), carries, loss.reshape(batch))
