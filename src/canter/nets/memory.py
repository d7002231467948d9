"""Stacked LSTM and GRU layers, with gates in PyTorch's order."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from canter.core.reduce import select
from canter.core.types import Array
from canter.nets.layers import Linear
from canter.nets.settings import MemoryKind


class Cell(eqx.Module):
    from_input: Linear
    from_state: Linear
    kind: MemoryKind = eqx.field(static=True)

    def step(self, state: Array, projected: Array) -> tuple[Array, Array]:
        """The next state and the output, given the input after `from_input`."""
        if self.kind == "lstm":
            hidden, cell = jnp.split(state, 2, -1)
            write, keep, candidate, read = jnp.split(projected + self.from_state(hidden), 4, -1)
            cell = jax.nn.sigmoid(keep) * cell + jax.nn.sigmoid(write) * jnp.tanh(candidate)
            hidden = jax.nn.sigmoid(read) * jnp.tanh(cell)
            return jnp.concatenate([hidden, cell], -1), hidden
        new, old = jnp.split(projected, 3, -1), jnp.split(self.from_state(state), 3, -1)
        reset, keep = jax.nn.sigmoid(new[0] + old[0]), jax.nn.sigmoid(new[1] + old[1])
        hidden = (1 - keep) * jnp.tanh(new[2] + reset * old[2]) + keep * state
        return hidden, hidden

    def unroll(self, x: Array, state: Array, first: Array) -> tuple[Array, Array]:
        def advance(state: Array, row: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
            state, output = self.step(select(~row[1], state), row[0])
            return state, (output, state)

        if len(x) == 1:
            output, state = advance(state, (self.from_input(x[0]), first[0]))[1]
            return output[None], state[None]
        return jax.lax.scan(advance, state, (self.from_input(x), first))[1]


class Memory(eqx.Module):
    cells: tuple[Cell, ...]
    size: int = eqx.field(static=True)
    carry_size: int = eqx.field(static=True)

    def __init__(self, kind: MemoryKind, inputs: int, size: int, layers: int, rng: np.random.Generator) -> None:
        gates = (4 if kind == "lstm" else 3) * size
        cells = []
        for fan_in in [inputs, *[size] * (layers - 1)]:
            cell = Cell(Linear.create(fan_in, gates, rng, "lecun"), Linear.create(size, gates, rng), kind)
            cell.from_input.bias[size : 2 * size] = 1  # both kinds start by keeping their state
            cells.append(cell)
        self.cells, self.size, self.carry_size = tuple(cells), size, layers * size * (2 if kind == "lstm" else 1)

    def __call__(self, x: Array, carry: Array, first: Array) -> tuple[Array, Array]:
        """The outputs for `x` `[time, batch, inputs]`, and the carry after each row. A `first` row starts blank."""
        carries = []
        for cell, state in zip(self.cells, jnp.split(carry, len(self.cells), -1), strict=True):
            x, states = cell.unroll(x, state, first)
            carries.append(states)
        return x, jnp.concatenate(carries, -1)
