"""Copies the rows that a replay has gained, and puts them back, so that saving never copies the whole buffer twice."""

import dataclasses
import functools

import jax
import numpy as np

from canter.core.trees import from_named, to_named
from canter.core.types import Array, Arrays
from canter.replay.buffer import Replay, Rows


def _index(replay: Replay, start: Array, count: int) -> Array:
    return replay.index(np.arange(len(start))[:, None], start[:, None] + np.arange(count)).astype(np.int32)


@jax.jit
def _gather(rows: Rows, index: Array) -> Rows:
    return jax.tree.map(lambda field: field[index], rows)


@functools.partial(jax.jit, donate_argnums=0)
def _scatter(rows: Rows, index: Array, values: Rows) -> Rows:
    return jax.tree.map(lambda field, value: field.at[index].set(value), rows, values)


def extract(replay: Replay, start: Array) -> Arrays:
    """Every row written since the heads were at `start`, and a few more, so that only a few sizes are ever compiled."""
    written = int((np.asarray(replay.head) - start).max()) + replay.spec.frame_stack
    step = 1 << max(written.bit_length() - 3, 0)
    index = _index(replay, start, min(-(-written // step) * step, replay.length))
    return to_named({"start": start, "rows": _gather(replay.rows, index)})


def insert(replay: Replay, segment: Arrays) -> Replay:
    """`replay`, whose buffers are reused, with the rows of a segment. Segments go back in the order they were taken."""
    rows = from_named({"rows": replay.rows}, segment, exact=False)["rows"]
    return dataclasses.replace(
        replay, rows=_scatter(replay.rows, _index(replay, segment["start"], rows.valid.shape[1]), rows)
    )


def without_rows(replay: Replay) -> Replay:
    """The small remainder, which is saved whole."""
    return dataclasses.replace(replay, rows=None)  # type: ignore[arg-type]
