"""The settings of a network."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, Literal

from canter.core.settings import Between, Positive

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
    gain: Positive | None = None
    """Multiplies the MLP's first weights. By default 1, or the square root of 2 for `orthogonal` without a norm."""
    head_init: Initializer | None = None
    """How the output layer's weights are drawn. By default they start near zero."""
    head_gain: Positive = 1.0
    """Multiplies weights drawn by `head_init`."""
    first_inputs: Width | None = None
    """Read only this many leading entries of each vector, where the others follow from those."""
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
    paddings: tuple[Annotated[int, Between(0, 1024)], ...] = ()
    """The zeros on each side of each `plain` layer's input. By default none."""
    channels_first: bool = False
    """Read a sequence as `[channels, length]`."""
    convolution_activation: Activation = "relu"
    """The activation after each convolution, outside residual blocks."""
    convolution_norm: bool = False
    """Follow each such activation with a layer norm over the channels."""
    convolution_init: Initializer | None = None
    """How the convolutions' weights are drawn. By default as `init` says."""
    convolution_gain: Positive | None = None
    """Multiplies the convolutions' first weights."""
    convolution_dense: bool = True
    """End the convolutions with a dense layer. Otherwise the feature maps go on as they are, channel by channel."""
    spatial_softmax: bool = False
    """Reduce each feature map to the coordinates of its peak."""
    memory_norm: bool = False
    """Follow the recurrent layers with a layer norm."""
    skip_to_memory: bool = False
    """Where the recurrent layers come after the MLP, feed them its input too."""
    skip_over_memory: bool = False
    """Join the encoder's features to the recurrent layers' output."""
    precision: Literal["float32", "bfloat16", "mixed"] = "float32"
    """Of the encoder's and the MLP's arithmetic; `mixed` is bfloat16 on an accelerator. Weights stay float32."""
    custom: str | Callable[..., Any] | None = None
    """Your own Equinox encoder, as a class, `file.py:Name` or `package.module:Name`. `--network` sets it."""
