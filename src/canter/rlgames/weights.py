"""Reads the weights and normalisers of a PPO checkpoint into a learner of the same shape."""

import dataclasses
import pickle
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np

from canter.agents.on_policy import OnPolicyState
from canter.core.errors import CanterError
from canter.core.extras import require
from canter.core.trees import from_named, to_named
from canter.core.types import Arrays, under
from canter.nets.convolution import Convolution
from canter.nets.heads import ActionHead, ValueHead
from canter.nets.layers import Linear, Norm
from canter.nets.trunk import Trunk
from canter.ops.moments import Moments


def read_checkpoint(path: Path) -> tuple[Arrays, Arrays]:
    """The arrays of the model and of the central critic. Nothing in the file is run."""
    require("torch", "torch", "Reading a checkpoint of rl_games")
    import torch

    scalar = np.float32(0).__reduce__()[0]  # the best score is a NumPy scalar, under either NumPy's name for that
    harmless = [scalar, (scalar, "numpy.core.multiarray.scalar"), np.dtype, *(type(np.dtype(kind)) for kind in "fdl")]
    try:
        with torch.serialization.safe_globals(harmless):
            saved = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
        cause = getattr(error, "strerror", None) or "it is damaged, or holds more than weights"
        raise CanterError(f"Cannot read the checkpoint {path}: {cause}.") from error
    if not isinstance(saved, dict) or "model" not in saved:
        raise CanterError(f"{path} is not a PPO checkpoint of rl_games: it has no 'model'.")
    model, central = (
        {name.replace("_orig_mod.", ""): value.double().numpy() for name, value in saved.get(key, {}).items()}
        for key in ("model", "assymetric_vf_nets")
    )
    return model, under("model.", central)


class Source:
    """One model's arrays, each of which must be used."""

    def __init__(self, arrays: Arrays) -> None:
        self.left = {name.removeprefix("a2c_network."): value for name, value in arrays.items()}

    def take(self, name: str) -> Any:
        if name not in self.left:
            raise CanterError(f"The checkpoint has no '{name}', so it was not trained with this file's network.")
        return self.left.pop(name)

    def linear(self, *names: str) -> Linear:
        """Several layers become one, with their outputs side by side."""
        weight, bias = (np.concatenate([self.take(f"{name}.{part}") for name in names]) for part in ("weight", "bias"))
        return Linear(weight.T, bias)

    def moments(self, prefix: str, like: Moments, scale: int = 1, added: float = 0.0) -> Moments:
        mean, variance = (self.take(f"{prefix}.running_{part}") for part in ("mean", "var"))
        if mean.ndim == 3 and mean.shape != like.mean.shape:  # the same frames, with the channels at the other end
            order = (2, 0, 1) if mean.shape[2] == like.mean.shape[0] else (1, 2, 0)
            mean, variance = mean.transpose(order), variance.transpose(order)
        count = np.array(divmod(int(self.take(f"{prefix}.count")), 2**32)[::-1])
        return Moments(scale * mean, scale**2 * variance + added, count)

    def trunk(self, trunk: Trunk, role: str, memory: str) -> Trunk:
        if len(trunk.names) > 1:
            raise CanterError(f"rl_games' network reads one array, and this env gives {', '.join(trunk.names)}.")
        dense = [f"linears.{index}" if trunk.mlp.settings.d2rl else 2 * index for index in range(len(trunk.mlp.layers))]
        trunk = eqx.tree_at(lambda own: own.mlp.layers, trunk, tuple(self.linear(f"{role}_mlp.{n}") for n in dense))
        if net := getattr(trunk.encoder, "convolutions", {}).get(trunk.names[0]):
            if net.norms or net.settings.convolution == "impala" or net.settings.spatial_softmax:
                raise CanterError("Only plain convolutions, without normalisation or a spatial softmax, are imported.")
            stages = tuple(self._convolution(stage, f"{role}_cnn.{2 * n}") for n, stage in enumerate(net.stages))
            trunk = eqx.tree_at(lambda own: own.encoder.convolutions[trunk.names[0]].stages, trunk, stages)
        if trunk.memory:
            cells = tuple(
                dataclasses.replace(
                    cell, from_input=self._gates(memory, f"ih_l{n}"), from_state=self._gates(memory, f"hh_l{n}")
                )
                for n, cell in enumerate(trunk.memory.cells)
            )
            trunk = eqx.tree_at(lambda own: own.memory.cells, trunk, cells)
        if trunk.memory_norm:
            norm = Norm(self.take(f"{memory}layer_norm.weight"), self.take(f"{memory}layer_norm.bias"))
            trunk = eqx.tree_at(lambda own: own.memory_norm, trunk, norm)
        return trunk

    def _gates(self, memory: str, part: str) -> Linear:
        return Linear(self.take(f"{memory}rnn.rnn.weight_{part}").T, self.take(f"{memory}rnn.rnn.bias_{part}"))

    def _convolution(self, stage: Convolution, name: str) -> Convolution:
        weight = self.take(f"{name}.weight")
        weight = weight.reshape(*weight.shape[:2], -1, weight.shape[-1])
        if weight.shape[2:] != stage.kernel:
            raise CanterError(f"The checkpoint's '{name}' has the kernel {weight.shape[2:]}, not {stage.kernel}.")
        return stage.with_weights(weight.transpose(2, 3, 1, 0), self.take(f"{name}.bias"))

    def action_head(self, head: ActionHead) -> ActionHead:
        if head.raw_std is not None:
            return dataclasses.replace(head, linear=self.linear("mu"), raw_std=self.take("sigma"))
        several = [f"logits.{index}" for index in range(len(head.counts))]
        names = ["mu", "sigma"] if head.continuous else ["logits"] if "logits.weight" in self.left else several
        return dataclasses.replace(head, linear=self.linear(*names))

    def value_head(self, head: ValueHead) -> ValueHead:
        return eqx.tree_at(lambda own: own.linear, head, self.linear("value"))


def fill(learner: Any, model: Arrays, central: Arrays) -> OnPolicyState:
    if not isinstance(learner, OnPolicyState):
        raise CanterError("Only PPO's checkpoints are imported, for a single policy.")
    (actor, critic), own = learner.training.model, Source(model)
    valuing, separate = Source(central) if central else own, "c_rnn.rnn.weight_ih_l0" in own.left
    actor = actor._replace(trunk=own.trunk(actor.trunk, "actor", "a_" * separate), head=own.action_head(actor.head))
    actor = actor._replace(value=actor.value and own.value_head(actor.value))
    trunk = critic.trunk and valuing.trunk(critic.trunk, *(("actor", "") if central else ("critic", "c_")))
    critic = critic._replace(trunk=trunk, head=valuing.value_head(critic.head))
    moments, pixels = {}, {leaf.name for leaf in learner.spec.observation.leaves if leaf.is_image}
    for name, like in learner.normalizer.moments.items():
        source = own if name in actor.trunk.names else valuing
        moments[name] = source.moments("running_mean_std", like, 255 if name in pixels else 1)
    values = learner.values
    if "value_mean_std.count" in valuing.left:
        values = valuing.moments("value_mean_std", values, added=1e-5)
    # Beside a central critic, the model's own value layers go unused.
    spare = ("value", "critic_", "c_") if central else ()
    if extra := [name for source in (own, valuing) for name in source.left if not name.startswith(spare)]:
        raise CanterError(f"The checkpoint has '{extra[0]}', for which this file's settings leave no place.")
    filled = dataclasses.replace(
        learner,
        training=learner.training._replace(model=type(learner.training.model)(actor, critic)),
        normalizer=dataclasses.replace(learner.normalizer, moments=moments),
        values=values,
    )
    pairs = zip(to_named(filled).items(), jax.tree.leaves(learner), strict=True)
    return from_named(learner, {name: new.astype(old.dtype) for (name, new), old in pairs})  # checks each shape
