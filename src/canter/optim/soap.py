"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of Shampoo's preconditioner."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from canter.core.parallel import when
from canter.core.types import Array


class Side(NamedTuple):
    """The gradients' covariance along one axis of a matrix, and an estimate of its eigenvectors."""

    covariance: Array
    basis: Array


class Slot(NamedTuple):
    """The state of one parameter. Both moments are kept in the rotated basis."""

    momentum: Array
    variance: Array
    left: Side | None
    right: Side | None

    def rotate(self, x: Array) -> Array:
        x = x if self.left is None else self.left.basis.T @ x
        return x if self.right is None else x @ self.right.basis

    def unrotate(self, x: Array) -> Array:
        x = x if self.left is None else self.left.basis @ x
        return x if self.right is None else x @ self.right.basis.T


class SoapState(NamedTuple):
    count: Array
    slots: Any


def soap(
    learning_rate: Array,
    b1: float = 0.9,
    b2: float = 0.99,
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    refresh_every: int = 10,
    largest_side: int = 512,
    one_sided: bool = False,
) -> optax.GradientTransformation:
    """Each `refresh_every` updates, one QR step moves the bases.

    Vectors, and sides above `largest_side`, get plain Adam. With `one_sided` so do the layers' outputs, which halves
    the work.
    """

    def create(parameter: Array) -> Slot:
        inputs, outputs = parameter.shape if parameter.ndim == 2 else (0, 0)
        sides = [
            Side(jnp.zeros((size, size)), jnp.eye(size)) if 1 < size <= largest_side else None
            for size in (inputs, 0 if one_sided else outputs)
        ]
        return Slot(jnp.zeros_like(parameter), jnp.zeros_like(parameter), *sides)

    def observe(gradient: Array, slot: Slot) -> Slot:
        def average(side: Side | None, rows: Array) -> Side | None:
            return side and Side(b2 * side.covariance + (1 - b2) * (rows @ rows.T), side.basis)

        rotated = slot.rotate(gradient)
        return Slot(
            b1 * slot.momentum + (1 - b1) * rotated,
            b2 * slot.variance + (1 - b2) * jnp.square(rotated),
            average(slot.left, gradient),
            average(slot.right, gradient.T),
        )

    def update(gradients: Any, state: SoapState, parameters: Any = None) -> tuple[Any, SoapState]:
        count = optax.safe_increment(state.count)
        slots = jax.tree.map(observe, gradients, state.slots)
        first, second = (1 - decay ** count.astype(jnp.float32) for decay in (b1, b2))

        def step(parameter: Array, slot: Slot) -> Array:
            direction = slot.unrotate(slot.momentum / first / (jnp.sqrt(slot.variance / second) + eps))
            return -learning_rate * (direction + weight_decay * parameter if weight_decay else direction)

        updates = jax.tree.map(step, parameters if weight_decay else gradients, slots)
        slots = when(
            (count - 1) % refresh_every == 0,
            functools.partial(jax.tree.map, _refresh, is_leaf=lambda node: isinstance(node, Slot)),
            slots,
        )
        return updates, SoapState(count, slots)

    return optax.GradientTransformation(
        lambda parameters: SoapState(jnp.zeros((), jnp.int32), jax.tree.map(create, parameters)),
        update,
    )


def _refresh(slot: Slot) -> Slot:
    """One step of orthogonal iteration on each side, with both moments carried into the new basis."""
    momentum, variance, sides = slot.momentum, slot.variance, []
    for side in (slot.left, slot.right):
        if side is not None:
            # The shift keeps directions that no gradient has touched where they are.
            shift = 1e-6 * jnp.trace(side.covariance) / len(side.basis) + 1e-30
            basis = jnp.linalg.qr(side.covariance @ side.basis + shift * side.basis)[0]
            change = basis.T @ side.basis
            momentum, variance = change @ momentum, jnp.square(change) @ variance
            side = Side(side.covariance, basis)
        sides.append(side)
        momentum, variance = momentum.T, variance.T
    return Slot(momentum, variance, *sides)
