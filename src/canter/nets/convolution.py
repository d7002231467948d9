"""Convolutional encoders for images and sequences."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from canter.core.errors import CanterError
from canter.core.spaces import Leaf
from canter.core.types import Array
from canter.nets.layers import Linear, Norm, activation, arithmetic
from canter.nets.settings import Network

Pair = tuple[int, int]

_CHUNK_VALUES = 16 * 4 * 84 * 84


def spatial_axes(leaf: Leaf) -> Pair:
    """Where height and width are in an image. Any other axes, stacked frames among them, are channels."""
    rank = len(leaf.shape)
    channels_last = rank > 2 and leaf.shape[-1] <= min(leaf.shape[-3:-1])
    return (rank - 3, rank - 2) if channels_last else (rank - 2, rank - 1)


def convolution_kind(leaf: Leaf, settings: Network) -> str | None:
    """Which convolutional network reads this observation, if any does."""
    if leaf.discrete or len(leaf.shape) < 2 or settings.convolution == "none":
        return None
    if settings.convolution != "auto":
        return settings.convolution
    side = min(leaf.shape[axis] for axis in spatial_axes(leaf))
    if side >= 36 and (leaf.is_image or len(leaf.shape) > 2):
        return "nature"
    return "small" if side >= 10 and leaf.is_image else None


class Convolution(eqx.Module):
    """A convolution of `[batch, height, width, channels]`.

    On a CPU it is one matrix product over patches, as XLA's own gradient is many times slower there.
    Folding each stride-sized block into the channels first makes those patches few and contiguous.
    """

    linear: Linear
    kernel: Pair = eqx.field(static=True)
    stride: Pair = eqx.field(static=True)
    padding: Pair = eqx.field(static=True, default=(0, 0))

    @property
    def _block(self) -> Pair:
        folds = all(size % step == 0 for size, step in zip(self.kernel, self.stride, strict=True))
        return self.stride if folds else (1, 1)

    def with_weights(self, weight: Array, bias: Array) -> "Convolution":
        """From the usual `[height, width, inputs, outputs]`."""
        (height, width), (block_y, block_x) = self.kernel, self._block
        folded = weight.reshape(height // block_y, block_y, width // block_x, block_x, -1).swapaxes(1, 2)
        return dataclasses.replace(self, linear=Linear(folded.reshape(-1, len(bias)), bias))

    def __call__(self, x: Array, dtype: Any = jnp.float32) -> Array:
        """uint8 pixels are scaled to `dtype` from 0 to 1, as late as possible, since bytes are cheaper to move."""

        def as_numbers(x: Array) -> Array:
            if x.dtype != jnp.uint8:
                return x.astype(dtype)
            return jax.lax.optimization_barrier(x).astype(dtype) * (1 / 255)

        if any(self.padding):
            x = jnp.pad(x, [(0, 0), *((zeros, zeros) for zeros in self.padding), (0, 0)])
        (block_y, block_x), folds = self._block, self._block == self.stride
        taps = self.kernel[0] // block_y, self.kernel[1] // block_x
        batch, height, width, channels = x.shape
        if jax.default_backend() != "cpu" and type(self.linear) is Linear:  # K-FAC measures patches
            x, weight = as_numbers(x), self.linear.weight.reshape(*taps, block_y, block_x, channels, -1).swapaxes(1, 2)
            weight = weight.reshape(*self.kernel, channels, -1).astype(x.dtype)
            x = jax.lax.conv_general_dilated(
                x, weight, self.stride, "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
            )
            return x + self.linear.bias.astype(x.dtype)
        height, width = height // block_y, width // block_x
        x = x[:, : height * block_y, : width * block_x].reshape(batch, height, block_y, width, block_x * channels)
        x = x.swapaxes(2, 3).reshape(batch, height, width, -1)
        return self.linear(as_numbers(jnp.concatenate(_windows(x, taps, (1, 1) if folds else self.stride), -1)))


def _windows(x: Array, taps: Pair, stride: Pair) -> list[Array]:
    """For each position within a sliding window, what every window holds there."""
    batch, height, width, channels = x.shape
    return [
        jax.lax.slice(
            x,
            (0, top, left, 0),
            (batch, height - taps[0] + top + 1, width - taps[1] + left + 1, channels),
            (1, *stride, 1),
        )
        for top, left in itertools.product(range(taps[0]), range(taps[1]))
    ]


class ResidualStage(eqx.Module):
    """A stage of the IMPALA ResNet (Espeholt et al., 2018): convolve, pool, then two residual blocks."""

    layers: tuple[Convolution, ...]

    def __call__(self, x: Array, dtype: Any) -> Array:
        x = jnp.pad(self.layers[0](x, dtype), [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=-jnp.inf)
        x = jnp.stack(_windows(x, (3, 3), (2, 2))).max(0)
        for inner, outer in (self.layers[1:3], self.layers[3:5]):
            x = x + outer(jax.nn.relu(inner(jax.nn.relu(x), dtype)), dtype)
        return x


class ConvNet(eqx.Module):
    """Convolutions, then a dense layer or a spatial softmax."""

    stages: tuple[Convolution | ResidualStage, ...]
    dense: Linear | None
    norms: tuple[Norm, ...]
    leaf: Leaf = eqx.field(static=True)
    settings: Network = eqx.field(static=True)
    size: int = eqx.field(static=True)

    def __init__(self, leaf: Leaf, kind: str, settings: Network, rng: np.random.Generator) -> None:
        self.leaf, self.settings = leaf, settings
        height, width, channels = jax.eval_shape(lambda: self._arrange(jnp.zeros((1, *leaf.shape)))).shape[1:]
        init = settings.convolution_init or settings.init

        def layer(
            inputs: int, outputs: int, size: int, step: int, zeros: int, gain: float = math.sqrt(2)
        ) -> Convolution:
            shape = [(1, size), (1, step), (0, zeros)] if _is_sequence(leaf) else [(n, n) for n in (size, step, zeros)]
            gain, area = settings.convolution_gain or (gain if init == "orthogonal" else 1.0), math.prod(shape[0])
            if init == "xavier":  # each input also feeds a whole kernel of outputs
                gain *= math.sqrt((area * inputs + outputs) / (area * (inputs + outputs)))
            return Convolution(Linear.create(area * inputs, outputs, rng, init, gain), *shape)

        stages: list[Convolution | ResidualStage] = []
        for filters, size, step, zeros in _layers(kind, settings):
            if kind == "impala":
                widths = (channels, filters, filters, filters, filters)
                stages.append(ResidualStage(tuple(layer(inputs, filters, 3, 1, 1, 1.0) for inputs in widths)))
                height, width = -(-height // 2), -(-width // 2)
            else:
                stages.append(plain := layer(channels, filters, size, step, zeros))
                height = (height + 2 * plain.padding[0] - plain.kernel[0]) // plain.stride[0] + 1
                width = (width + 2 * plain.padding[1] - plain.kernel[1]) // plain.stride[1] + 1
            channels = filters
            if min(height, width) < 1:
                raise CanterError(
                    f"The observation '{leaf.name}' of shape {leaf.shape} is too small for the {kind} convolutions. "
                    "Set agent.network.convolution to auto, or use plain with smaller kernels and strides."
                )
        self.stages = tuple(stages)
        self.norms = tuple(Norm.create(layer[0]) for layer in _layers(kind, settings) if settings.convolution_norm)
        self.size, self.dense = 2 * channels if settings.spatial_softmax else height * width * channels, None
        if settings.convolution_dense and not settings.spatial_softmax:
            flat, self.size = self.size, {"nature": 512, "small": 128}.get(kind, 256)
            self.dense = Linear.create(flat, self.size, rng, settings.init)

    def _arrange(self, x: Array) -> Array:
        """A batch of observations as `[batch, height, width, channels]`."""
        if _is_sequence(self.leaf):
            return (x.swapaxes(1, 2) if self.settings.channels_first else x)[:, None]
        x = jnp.moveaxis(x, [axis + 1 for axis in spatial_axes(self.leaf)], [1, 2])
        return x.reshape(*x.shape[:3], -1)

    def _activate(self, index: int, x: Array) -> Array:
        x = activation(self.settings.convolution_activation)(x)
        return self.norms[index](x) if self.norms else x

    def _convolve(self, observations: Array, saves_patches: bool = True) -> Array:
        def apply(index: int, stage: Convolution | ResidualStage, x: Array) -> Array:
            x = self._activate(index - 1, x) if index and isinstance(stage, Convolution) else x
            return stage(x, arithmetic(self.settings))

        run = apply if saves_patches else jax.checkpoint(apply, prevent_cse=False, static_argnums=(0,))
        x = self._arrange(observations)
        for index, stage in enumerate(self.stages):
            x = run(index, stage, x)
        return x

    def __call__(self, observations: Array) -> Array:
        batch = len(observations)
        chunks = min(batch, -(-observations.size // _CHUNK_VALUES)) if jax.default_backend() == "cpu" else 1
        if chunks == 1:
            x = self._convolve(observations)
        else:
            # A chunk's patches stay in the cache, and cutting them again for the gradient beats fetching them
            # from memory.
            padded = jnp.pad(observations, [(0, -batch % chunks)] + [(0, 0)] * len(self.leaf.shape))
            pieces = padded.reshape(chunks, -1, *self.leaf.shape)
            x = jax.lax.scan(lambda _, piece: (None, self._convolve(piece, saves_patches=False)), None, pieces)[1]
            x = x.reshape(-1, *x.shape[2:])[:batch]
        if self.dense is not None:
            return jax.nn.relu(self.dense(self._activate(-1, x).reshape(len(x), -1))).astype(jnp.float32)
        if not self.settings.spatial_softmax:
            return jnp.moveaxis(self._activate(-1, x), 3, 1).reshape(len(x), -1).astype(jnp.float32)
        weights = jax.nn.softmax(x.astype(jnp.float32), (1, 2))
        rows, columns = (jnp.linspace(-1, 1, side) for side in x.shape[1:3])
        return jnp.concatenate(
            [jnp.einsum("byxc,y->bc", weights, rows), jnp.einsum("byxc,x->bc", weights, columns)], -1
        )


def _is_sequence(leaf: Leaf) -> bool:
    return len(leaf.shape) == 2 and not leaf.is_image


def _layers(kind: str, settings: Network) -> Sequence[tuple[int, int, int, int]]:
    """The filters, kernel size, stride and padding of each stage."""
    if kind == "nature":
        return (32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)
    if kind == "small":
        return (16, 4, 2, 0), (32, 3, 1, 0)
    if kind == "impala":
        return [(filters, 3, 1, 1) for filters in settings.filters]
    lists = settings.filters, settings.kernels, settings.strides, settings.paddings or [0] * len(settings.filters)
    if len(set(map(len, lists))) > 1:
        raise CanterError("agent.network.filters, kernels, strides and paddings must list the same number of layers.")
    return list(zip(*lists, strict=True))
