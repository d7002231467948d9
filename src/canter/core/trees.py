"""Pytrees as arrays named by their paths, which is how checkpoints hold them."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from canter.core.errors import CanterError
from canter.core.types import Arrays


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def to_named(tree: Any) -> Arrays:
    """Copies of the leaves."""
    return {_name(path): np.array(leaf, order="C") for path, leaf in jax.tree.leaves_with_path(tree)}


def names(tree: Any) -> list[str]:
    return [_name(path) for path, _ in jax.tree.leaves_with_path(tree)]


def from_named[Tree](
    like: Tree, arrays: Mapping[str, Any], *, only: tuple[str, ...] = ("",), exact: bool = True
) -> Tree:
    """`like` with the leaves whose names start with one of `only` replaced from `arrays`, which must fit
    exactly if `exact`."""

    def fill(path: Any, leaf: Any) -> Any:
        if not (name := _name(path)).startswith(only):
            return leaf
        if name not in arrays:
            raise CanterError(
                f"The checkpoint has no array '{name}', so it was saved with other settings or another network."
            )
        saved = arrays[name]
        if exact and (saved.shape, saved.dtype) != (leaf.shape, leaf.dtype):
            raise CanterError(
                f"The checkpoint's array '{name}' is {saved.dtype}{list(saved.shape)}, "
                f"where these settings and this env need {leaf.dtype}{list(leaf.shape)}."
            )
        return saved

    tree: Tree = jax.tree.map_with_path(fill, like)
    if exact and (unused := {name for name in arrays if name.startswith(only)} - set(names(like))):
        raise CanterError(f"The checkpoint has the array '{min(unused)}', for which these settings leave no place.")
    return tree
