"""From named observations to one feature vector."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from canter.core.errors import CanterError
from canter.core.spaces import Leaf
from canter.core.types import Array
from canter.nets.convolution import ConvNet, convolution_kind, spatial_axes
from canter.nets.settings import Network
from canter.ops.images import random_shift
from canter.ops.moments import Moments

Observations = Mapping[str, Array]


class Normalizer(eqx.Module):
    """Standardises continuous observations by their running moments."""

    moments: dict[str, Moments]
    clip: float = eqx.field(static=True)
    epsilon: float = eqx.field(static=True)
    raw_clip: float | None = eqx.field(static=True)

    def _limit(self, value: Array) -> Array:
        return jnp.clip(value, -self.raw_clip, self.raw_clip) if self.raw_clip and value.dtype == jnp.float32 else value

    def __call__(self, obs: Observations) -> dict[str, Array]:
        def standardize(value: Array, moments: Moments | None) -> Array:
            if moments is None:
                return value
            epsilon = self.epsilon * (255**2 if value.dtype == jnp.uint8 else 1)
            return jnp.clip((value - moments.mean) / jnp.sqrt(moments.variance + epsilon), -self.clip, self.clip)

        return {name: standardize(self._limit(value), self.moments.get(name)) for name, value in obs.items()}

    def update(self, obs: Observations, mask: Array) -> "Normalizer":
        values = {name: self._limit(obs[name]).astype(jnp.float32) for name in self.moments}
        return dataclasses.replace(
            self, moments={name: self.moments[name].update(values[name], mask) for name in values}
        )

    def or_else(self, other: "Normalizer") -> "Normalizer":
        """These statistics or, until they have seen anything, the `other` ones."""

        def choose(own: Moments, theirs: Moments) -> Moments:
            return jax.tree.map(functools.partial(jnp.where, own.seen > 0), own, theirs)

        moments = {name: choose(own, other.moments[name]) for name, own in self.moments.items()}
        return dataclasses.replace(self, moments=moments)

    def only(self, names: Sequence[str]) -> "Normalizer":
        return dataclasses.replace(self, moments={name: own for name, own in self.moments.items() if name in names})


def is_pixels(leaf: Leaf, settings: Network) -> bool:
    """Whether an encoder reads this observation as an image, and scales it itself."""
    return leaf.is_image and (settings.custom is not None or convolution_kind(leaf, settings) is not None)


def one_hot(indices: Array, counts: Sequence[int]) -> Array:
    """Choices `[batch, len(counts)]` as `[batch, sum(counts)]`."""
    owner = np.repeat(np.arange(len(counts)), counts)
    value = np.concatenate([np.arange(count) for count in counts])
    return (indices[..., owner] == value.astype(indices.dtype)).astype(jnp.float32)


def as_floats(leaf: Leaf, value: Array) -> Array:
    """A batch of one observation, with choices one-hot and pixels from 0 to 1."""
    if leaf.discrete:
        return one_hot(value.reshape(len(value), -1) - np.array(leaf.low, np.int32), leaf.counts)
    return value.astype(jnp.float32) / 255 if value.dtype == jnp.uint8 else value


def shift_images(obs: Observations, leaves: Sequence[Leaf], pixels: int, key: Array) -> dict[str, Array]:
    """`obs` with each image moved at random."""
    shifted = dict(obs)
    for leaf in leaves:
        if leaf.is_image:
            images = obs[leaf.name]
            moved = random_shift(images.reshape(-1, *leaf.shape), spatial_axes(leaf), pixels, key)
            shifted[leaf.name] = moved.reshape(images.shape)
    return shifted


class Encoder(eqx.Module):
    """Convolves images, flattens the rest, and joins them."""

    convolutions: dict[str, ConvNet]
    leaves: tuple[Leaf, ...] = eqx.field(static=True)
    size: int = eqx.field(static=True)
    first_inputs: int | None = eqx.field(static=True)

    def __init__(self, leaves: Sequence[Leaf], settings: Network, rng: np.random.Generator) -> None:
        self.leaves, self.first_inputs = tuple(leaves), settings.first_inputs
        self.convolutions = {
            leaf.name: ConvNet(leaf, kind, settings, rng)
            for leaf in leaves
            if (kind := convolution_kind(leaf, settings))
        }
        flat = [leaf for leaf in leaves if leaf.name not in self.convolutions]
        self.size = sum(net.size for net in self.convolutions.values())
        widths = [sum(leaf.counts) if leaf.discrete else leaf.size for leaf in flat]
        self.size += sum(min(width, self.first_inputs or width) for width in widths)

    def __call__(self, obs: Observations) -> tuple[Array, Array]:
        """Features `[batch, size]`, and each row's auxiliary loss."""
        parts = [
            self.convolutions[leaf.name](obs[leaf.name])
            if leaf.name in self.convolutions
            else as_floats(leaf, obs[leaf.name]).reshape(len(obs[leaf.name]), -1)[:, : self.first_inputs]
            for leaf in self.leaves
        ]
        return jnp.concatenate([part.reshape(len(part), -1) for part in parts], -1), jnp.zeros(len(parts[0]))


class CustomEncoder(eqx.Module):
    """A user's Equinox module, which is written for one observation and may return a loss beside its features."""

    weights: Any
    rest: Any = eqx.field(static=True)
    leaves: tuple[Leaf, ...] = eqx.field(static=True)
    size: int = eqx.field(static=True)

    def __init__(self, leaves: Sequence[Leaf], kind: Callable[..., Any], rng: np.random.Generator) -> None:
        self.leaves = tuple(leaves)
        shapes = {leaf.name: (sum(leaf.counts),) if leaf.discrete else leaf.shape for leaf in leaves}
        module = kind(_unwrap(shapes, leaves), key=jax.random.key(rng.integers(2**31)))
        weights, self.rest = eqx.partition(module, eqx.is_inexact_array)
        self.weights = jax.device_get(weights)  # in NumPy like all new weights, so a target network gets its own copy
        example = {name: jnp.zeros(shape) for name, shape in shapes.items()}
        features, loss = jax.eval_shape(lambda: _with_loss(module(_unwrap(example, leaves))))
        if features.ndim != 1 or loss.ndim:
            raise CanterError(
                f"For one observation, {type(module).__name__} must return a vector of features, or that and a scalar "
                "loss. "
                f"It returned the shapes {features.shape} and {loss.shape}."
            )
        self.size = features.shape[0]

    def __call__(self, obs: Observations) -> tuple[Array, Array]:
        module = eqx.combine(self.weights, self.rest)
        inputs = {leaf.name: as_floats(leaf, obs[leaf.name]) for leaf in self.leaves}
        return jax.vmap(lambda one: _with_loss(module(one)))(_unwrap(inputs, self.leaves))


def _unwrap(named: dict[str, Any], leaves: Sequence[Leaf]) -> Any:
    return named if len(leaves) > 1 or leaves[0].path else named[leaves[0].name]


def _with_loss(output: Any) -> tuple[Array, Array]:
    return (output[0], jnp.asarray(output[1])) if isinstance(output, tuple) else (output, jnp.zeros(()))


def make_encoder(leaves: Sequence[Leaf], settings: Network, rng: np.random.Generator) -> Encoder | CustomEncoder:
    return CustomEncoder(leaves, settings.custom, rng) if callable(settings.custom) else Encoder(leaves, settings, rng)
