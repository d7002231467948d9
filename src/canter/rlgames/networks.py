"""Translates a `network` section."""

import math
from typing import Any

from canter.core.errors import CanterError
from canter.core.settings import Count, Natural, Positive
from canter.rlgames.reader import Section

_ACTIVATIONS = {name: name for name in ("relu", "tanh", "sigmoid", "elu", "selu", "gelu", "softplus")}
_ACTIVATIONS |= {"swish": "silu", "None": "none"}
_INITIALIZERS = {
    "default": "uniform",
    "orthogonal": "orthogonal",
    "orthogonal_initializer": "orthogonal",
    "glorot_normal_initializer": "xavier",
    "glorot_uniform_initializer": "xavier",
    "variance_scaling_initializer": "he",
    "kaiming_normal": "he",
}


def _initializer(section: Section) -> tuple[str, float]:
    """How weights are drawn, and their gain."""
    kind = section.choose("name", _INITIALIZERS, "default")
    if kind == "he":
        section.insist(mode="fan_in")
        return kind, math.sqrt(section.get("scale", Positive, 2.0) / 2)
    return kind, 1.0 if kind == "uniform" else section.get("gain", Positive, 1.0)


def layers(network: Section, mixed_precision: bool) -> dict[str, Any]:
    """Canter's `network` settings."""
    if (name := network.get("name", str)) not in ("actor_critic", "resnet_actor_critic", "soft_actor_critic"):
        raise CanterError(
            f"{network.prefix}name is '{name}', a network from outside rl_games. "
            "Use actor_critic, and pass your own Equinox encoder with --network."
        )
    network.insist(value_activation="None")
    mlp, rnn = network["mlp"], network["rnn"]
    init, gain = _initializer(mlp["initializer"])
    settings = {
        "hidden": list(mlp.get("units", tuple[Count, ...])),
        "activation": mlp.choose("activation", _ACTIVATIONS, "None"),
        "norm": "none",
        "init": init,
        "gain": gain,
        "head_init": init,
        "head_gain": gain,
        "d2rl": mlp.get("d2rl", bool, False),
        "convolution": "none",
        "precision": "mixed" if mixed_precision else "float32",
    }
    if settings["d2rl"]:  # a plain MLP drops its normalisation
        network.insist(normalization="None")
    if "rnn" in network:
        keys = {"memory_norm": "layer_norm", "skip_to_memory": "concat_input", "skip_over_memory": "concat_output"}
        settings |= {ours: rnn.get(theirs, bool, False) for ours, theirs in keys.items()}
    if "cnn" in network:
        settings |= _convolutions(network, settings["activation"]) | {"convolution_dense": False}
    return settings


def _convolutions(network: Section, mlp_activation: str) -> dict[str, Any]:
    cnn = network["cnn"]
    cnn.get("permute_input", bool, True)  # Canter finds the channels of an image by its shape
    if network.get("name", str) == "resnet_actor_critic":
        filters = list(cnn.get("conv_depths", tuple[Count, ...]))
        return {"convolution": "impala", "filters": filters, "convolution_activation": mlp_activation} | {
            "convolution_init": "he"
        }
    kind = cnn.choose(
        "type", {name: name for name in ("conv2d", "conv2d_flatten", "conv2d_spatial_softargmax", "conv1d")}
    )
    convs = [Section(conv, f"{cnn.prefix}convs.") for conv in cnn.get("convs", tuple[dict[str, Any], ...])]
    keys = {"filters": "filters", "kernels": "kernel_size", "strides": "strides", "paddings": "padding"}
    init, gain = _initializer(cnn["initializer"])
    if normalizes := network.choose("normalization", {"None": False, "layer_norm": True, "batch_norm": True}, "None"):
        network.remark("normalization", "becomes a layer norm over the channels, which needs no batch statistics.")
    return {
        "convolution": "plain",
        **{ours: [conv.get(theirs, Natural) for conv in convs] for ours, theirs in keys.items()},
        "channels_first": kind == "conv1d",
        "spatial_softmax": kind == "conv2d_spatial_softargmax",
        "convolution_activation": cnn.choose("activation", _ACTIVATIONS, "None"),
        "convolution_norm": normalizes,
        "convolution_init": init,
        "convolution_gain": gain,
    }


def memory(network: Section) -> dict[str, Any]:
    if "rnn" not in network:
        return {"memory": "none"}
    rnn = network["rnn"]
    return {
        "memory": rnn.choose("name", {"lstm": "lstm", "gru": "gru"}),
        "memory_size": rnn.get("units", Count),
        "memory_layers": rnn.get("layers", Count),
        "memory_position": "before" if rnn.get("before_mlp", bool, False) else "after",
    }


def gaussian(space: Section, is_log: bool) -> dict[str, Any]:
    """The settings of a continuous head. `is_log` says whether the network's sigma is the log of the std."""
    space.insist(mu_activation="None")
    kind = space.choose("sigma_activation", {"None": "exp"} if is_log else {"softplus": "softplus"}, "None")
    space["sigma_init"].choose("name", {"const_initializer": None})
    raw, fixed = space["sigma_init"].get("val", float), space.get("fixed_sigma", bool)
    std = math.exp(raw) if is_log else math.log1p(math.exp(raw))
    settings: dict[str, Any] = {"std_kind": kind, "initial_std": std, "state_dependent_std": not fixed}
    if space["mu_init"].get("name", str, "default") != "default":  # which would leave the MLP's initialiser in force
        settings["network"] = dict(zip(("head_init", "head_gain"), _initializer(space["mu_init"]), strict=True))
    return settings
