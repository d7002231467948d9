"""K-FAC (Martens and Grosse, 2015): natural gradients from two small factors for each dense layer."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from canter.core.parallel import when
from canter.core.types import Array, Dense


class Factor(NamedTuple):
    """A running covariance, and its last eigendecomposition."""

    covariance: Array
    values: Array
    vectors: Array

    def decomposed(self) -> "Factor":
        values, vectors = jnp.linalg.eigh(self.covariance)
        return Factor(self.covariance, jnp.maximum(values, 1e-6), vectors)


class KfacState(NamedTuple):
    count: Array
    factors: list[list[Factor]]
    """For each dense layer, of its inputs and of its output gradients."""
    momentum: Any


def _layers(tree: Any) -> tuple[list[Any], Any]:
    return jax.tree.flatten(tree, is_leaf=lambda node: isinstance(node, Dense))


def _dense(tree: Any) -> list[Any]:
    return [node for node in _layers(tree)[0] if isinstance(node, Dense)]


def kfac(
    learning_rate: Array,
    trust_region: float = 2e-3,
    damping: float = 0.01,
    factor_decay: float = 0.99,
    invert_every: int = 10,
    momentum: float = 0.9,
) -> optax.GradientTransformationExtraArgs:
    """`update` also takes the `curvature` that `nets.curvature.measure_curvature` gives.

    A step is shortened where its squared length under the Fisher matrix would pass `trust_region`. Parameters outside
    dense layers follow their plain gradient, shortened alike.
    """

    def init(weights: Any) -> KfacState:
        shapes = [layer.weight.shape for layer in _dense(weights)]
        factors = [
            [Factor(jnp.eye(n), jnp.ones(n), jnp.eye(n)) for n in (rows + 1, columns)] for rows, columns in shapes
        ]
        return KfacState(jnp.zeros((), jnp.int32), factors, optax.tree.zeros_like(weights))

    def precondition(gradient: Any, inputs: Factor, outputs: Factor) -> Any:
        rotated = inputs.vectors.T @ jnp.concatenate([gradient.weight, gradient.bias[None]]) @ outputs.vectors
        natural = inputs.vectors @ (rotated / (jnp.outer(inputs.values, outputs.values) + damping)) @ outputs.vectors.T
        return type(gradient)(natural[:-1], natural[-1])

    def update(gradients: Any, state: KfacState, weights: Any = None, *, curvature: Any) -> tuple[Any, KfacState]:
        measured = [(layer.weight, layer.bias) for layer in _dense(curvature)]
        kept = jnp.where(state.count > 0, factor_decay, 0.0)
        factors = [
            [old._replace(covariance=kept * old.covariance + (1 - kept) * new) for old, new in zip(*layer, strict=True)]
            for layer in zip(state.factors, measured, strict=True)
        ]
        due = state.count % invert_every == 0
        factors = when(due, lambda factors: [[side.decomposed() for side in layer] for layer in factors], factors)
        (nodes, structure), remaining = _layers(gradients), iter(factors)
        nodes = [precondition(node, *next(remaining)) if isinstance(node, Dense) else node for node in nodes]
        natural = jax.tree.unflatten(structure, nodes)
        length = learning_rate * jnp.sqrt(jnp.abs(optax.tree.vdot(natural, gradients)))
        step = -learning_rate * jnp.minimum(1.0, trust_region**0.5 / (length + 1e-20))
        average = jax.tree.map(lambda old, new: momentum * old + (1 - momentum) * step * new, state.momentum, natural)
        return average, KfacState(optax.safe_increment(state.count), factors, average)

    return optax.GradientTransformationExtraArgs(init, update)
