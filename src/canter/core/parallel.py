"""The two things that an algorithm must know to run well over many devices or many seeds."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

import equinox.internal
import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from canter.core.types import Array

AXIS = "devices"
_mesh: contextvars.ContextVar[Mesh | None] = contextvars.ContextVar("mesh", default=None)


@contextlib.contextmanager
def spreading_over(mesh: Mesh | None) -> Iterator[None]:
    token = _mesh.set(mesh)
    try:
        yield
    finally:
        _mesh.reset(token)


def spread[Tree](batch: Tree, axis: int = 0) -> Tree:
    """Shares out the work on `batch` along `axis`.

    No value changes: the compiler makes every mean and gradient global.
    """
    if (mesh := _mesh.get()) is None:
        return batch
    return jax.lax.with_sharding_constraint(batch, NamedSharding(mesh, PartitionSpec(*[None] * axis, AXIS)))


def when[Tree](due: Array, change: Callable[[Tree], Tree], state: Tree) -> Tree:
    """`change(state)` if it is `due`. Under `vmap` a plain `cond` would do the work every time."""

    def apply() -> Tree:
        return jax.tree.map(lambda new, old: jnp.where(due, new, old), change(state), state)

    return jax.lax.cond(equinox.internal.unvmap_any(due), apply, lambda: state)
