"""The settings of a network."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, Literal

from canter.core.settings import Between

Width = Annotated[int, Between(1, 16_384)]
Activation = Literal["silu", "relu", "elu", "tanh", "gelu", "selu", "leaky_relu", "sigmoid", "softplus", "none"]
Initializer = Literal["orthogonal", "uniform", "lecun", "he", "xavier"]
MemoryKind = Literal["none", "lstm", "gru"]


@dataclasses.dataclass(frozen=True)
class Network:
    """An encoder for each observation, and then an MLP."""

    hidden: tuple[Width, ...] = (64, 64)
    """The width of each layer of the MLP."""
    activation: Activation = "silu"
    """The activation of the MLP."""
    norm: Literal["none", "layer", "rms"] = "rms"
    """The normalisation before each activation of the MLP."""
    init: Initializer = "orthogonal"
    """How weights are drawn; `uniform` is PyTorch's default. Biases start at zero."""
    d2rl: bool = False
    """Feed the MLP's input to each of its layers."""
    convolution: Literal["auto", "none", "nature", "impala", "plain"] = "auto"
    """`auto` gives images the Nature CNN, or a small one below 36 pixels. A named kind takes every Box of rank 2 or
    more; one of rank 2 that is not uint8 is a sequence `[length, channels]`, and gets 1-D convolutions."""
    filters: tuple[Width, ...] = (16, 32, 32)
    """The channels of each `plain` layer or `impala` stage."""
    kernels: tuple[Width, ...] = (3, 3, 3)
    """The kernel size of each `plain` layer."""
    strides: tuple[Width, ...] = (1, 1, 1)
    """The stride of each `plain` layer."""
    spatial_softmax: bool = False
    """Reduce each feature map to the coordinates of its peak."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """The precision of the encoder's and the MLP's arithmetic. Weights and heads stay float32."""
    custom: str | Callable[..., Any] | None = None
    """Your own Equinox encoder, as a class, `file.py:Name` or `package.module:Name`. `--network` sets it."""
