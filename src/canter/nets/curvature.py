"""Measures, for K-FAC, the covariances of every dense layer's inputs and output gradients."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from canter.core.types import Array
from canter.nets.layers import Linear


@jax.custom_vjp
def _tap(outputs: Array, inputs: Array, sums: tuple[Array, ...]) -> Array:
    """Passes `outputs` through. The sums come back as the gradient of `sums`, which adds up over loops and chunks."""
    return outputs


def _tap_gradients(inputs: Array, gradient: Array) -> tuple[Array, Array, tuple[Array, ...]]:
    rows = gradient.reshape(-1, gradient.shape[-1]).astype(jnp.float32)
    used = (rows != 0).any(-1, keepdims=True)  # a masked row has no gradient
    seen = jnp.where(used, jnp.concatenate([inputs.reshape(len(rows), -1), jnp.ones((len(rows), 1))], -1), 0.0)
    return gradient, jnp.zeros_like(inputs), (seen.T @ seen, rows.T @ rows, used.sum(dtype=jnp.float32))


_tap.defvjp(lambda outputs, inputs, sums: (outputs, inputs), _tap_gradients)


class _Tapped(Linear):
    sums: tuple[Array, ...]

    def __call__(self, x: Array) -> Array:
        return _tap(super().__call__(x), x, self.sums)


def measure_curvature[Model](surprise: Callable[[Model], Array], model: Model, samples: Array) -> Model:
    """`model` with, in each dense layer, the two Kronecker factors of its Fisher matrix as its weight and its bias.

    `surprise` sums the negative log-likelihood of `samples` draws from the model itself. A convolution is a dense layer
    over patches, which gives the factors of Grosse and Martens (2016).
    """

    def is_dense(node: Any) -> bool:
        return isinstance(node, Linear)

    def tap(layer: Linear) -> _Tapped:
        inputs, outputs = layer.weight.shape
        return _Tapped(
            layer.weight, layer.bias, (jnp.zeros((inputs + 1,) * 2), jnp.zeros((outputs,) * 2), jnp.zeros(()))
        )

    def factors(layer: _Tapped) -> Linear:
        inputs, outputs, rows = layer.sums
        return Linear(inputs / jnp.maximum(rows, 1), outputs / jnp.maximum(samples, 1))

    def each_dense(change: Callable[[Any], Any], tree: Any) -> Any:
        return jax.tree.map(lambda node: change(node) if is_dense(node) else node, tree, is_leaf=is_dense)

    return each_dense(factors, jax.grad(surprise)(each_dense(tap, model)))
