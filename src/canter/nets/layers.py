"""Dense layers and the MLP."""

import math
from collections.abc import Callable
from typing import Any, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from canter.core.types import Array, Dense
from canter.nets.settings import Activation, Initializer, Network


def activation(name: Activation) -> Callable[[Array], Array]:
    return {"none": jax.nn.identity, "gelu": _exact_gelu}.get(name) or getattr(jax.nn, name)


def _exact_gelu(x: Array) -> Array:
    return 0.5 * x * (1 + jax.lax.erf(x / math.sqrt(2)))


def arithmetic(settings: Network) -> str:
    """The dtype of a network's inner arithmetic."""
    if settings.precision != "mixed":
        return settings.precision
    return "float32" if jax.default_backend() == "cpu" else "bfloat16"


@jax.custom_vjp
def _product(rows: Array, weight: Array) -> Array:
    """JAX 0.10 has no fast CPU kernel for the transposed product in a weight's gradient, so this transposes first."""
    return rows @ weight


def _product_gradients(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    (rows, weight), keep = saved, cast("Any", jax.lax.optimization_barrier)
    narrow = gradient.shape[1] < rows.shape[1]
    return gradient @ weight.T, keep(keep(gradient.T) @ rows).T if narrow else keep(rows.T) @ gradient


_product.defvjp(lambda rows, weight: (rows @ weight, (rows, weight)), _product_gradients)


class Linear(eqx.Module, Dense):
    weight: Array
    bias: Array

    @classmethod
    def create(
        cls, inputs: int, outputs: int, rng: np.random.Generator, init: Initializer = "orthogonal", gain: float = 1.0
    ) -> "Linear":
        if init == "orthogonal":
            basis, triangle = np.linalg.qr(rng.standard_normal((max(inputs, outputs), min(inputs, outputs))))
            basis *= np.sign(np.diag(triangle))
            weight = basis if inputs >= outputs else basis.T
        else:
            variances = {
                "uniform": 1 / (3 * inputs),
                "lecun": 1 / inputs,
                "he": 2 / inputs,
                "xavier": 2 / (inputs + outputs),
            }
            weight = rng.uniform(-1, 1, (inputs, outputs)) * math.sqrt(3 * variances[init])
        return cls(np.ascontiguousarray(gain * weight, np.float32), np.zeros(outputs, np.float32))

    @classmethod
    def head(cls, inputs: int, outputs: int, rng: np.random.Generator, settings: Network, small: float) -> "Linear":
        """An output layer, whose gain is `small` unless the settings say how to draw it."""
        init, gain = (settings.head_init, settings.head_gain) if settings.head_init else ("orthogonal", small)
        return cls.create(inputs, outputs, rng, init, gain)

    def __call__(self, x: Array) -> Array:
        # One matrix product however many batch axes there are: gradients then need no transposes.
        rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        transposes = len(rows) >= 64 and jax.__version_info__ < (0, 11) and jax.default_backend() == "cpu"
        weight, bias = self.weight.astype(x.dtype), self.bias.astype(x.dtype)
        outputs = (_product if transposes else jnp.dot)(rows, weight) + bias[None]
        return outputs.reshape(*x.shape[:-1], len(self.bias))


class Norm(eqx.Module):
    """Layer norm, or RMS norm when there is no `shift`."""

    scale: Array
    shift: Array | None

    @classmethod
    def create(cls, size: int, centres: bool = True) -> "Norm":
        return cls(np.ones(size, np.float32), np.zeros(size, np.float32) if centres else None)

    def __call__(self, x: Array) -> Array:
        if self.shift is not None:
            x = x - x.mean(-1, keepdims=True)
        x = x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-5) * self.scale.astype(x.dtype)
        return x if self.shift is None else x + self.shift.astype(x.dtype)


class MLP(eqx.Module):
    layers: tuple[Linear, ...]
    norms: tuple[Norm, ...]
    settings: Network = eqx.field(static=True)
    size: int = eqx.field(static=True)

    def __init__(self, inputs: int, settings: Network, rng: np.random.Generator) -> None:
        skip = inputs if settings.d2rl else 0
        fan_ins = [inputs, *(width + skip for width in settings.hidden)]
        gain = settings.gain or (math.sqrt(2) if settings.init == "orthogonal" and settings.norm == "none" else 1.0)
        self.layers = tuple(
            Linear.create(fan_in, width, rng, settings.init, gain)
            for fan_in, width in zip(fan_ins, settings.hidden, strict=False)
        )
        self.norms = tuple(
            Norm.create(width, settings.norm == "layer") for width in settings.hidden if settings.norm != "none"
        )
        self.settings = settings
        self.size = settings.hidden[-1] if settings.hidden else inputs

    def __call__(self, inputs: Array) -> Array:
        x = inputs = inputs.astype(arithmetic(self.settings))
        for index, layer in enumerate(self.layers):
            x = layer(jnp.concatenate([x, inputs], -1) if index and self.settings.d2rl else x)
            x = activation(self.settings.activation)(self.norms[index](x) if self.norms else x)
        return x.astype(jnp.float32)
