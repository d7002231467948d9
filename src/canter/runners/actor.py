"""Calls a policy from Python with as little overhead as JAX allows."""

import timeit
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from canter.core.agent import Mode, Policy
from canter.core.types import Array, Percept, Step

Weights = list[Array]
"""A policy's arrays. Flattening a module at every step would cost more than running it."""


class Actor:
    """One compiled call for policies of one structure, with a single array to fetch."""

    def __init__(self, policy: Policy, mode: Mode) -> None:
        structure = jax.tree.structure(policy)
        self.codec, self.inputs, self.initial_carry = policy.codec, policy.inputs, policy.initial_carry

        def act(
            weights: Weights, carry: Array | None, obs: list[Array], first: Array, reward: Array, key: Array
        ) -> tuple[Array | None, Array]:
            percept = Percept(dict(zip(self.inputs, obs, strict=True)), first, reward)
            decision = jax.tree.unflatten(structure, weights)(carry, percept, key, mode)
            return decision.carry, jnp.concatenate([decision.action, decision.extras], -1)

        # This order lets XLA run a small network on the calling thread. Waking its pool would triple the time.
        self._act = jax.jit(act, compiler_options={"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"})

    def __call__(
        self, weights: Weights, carry: Array | None, obs: list[Array], first: Array, reward: Array, key: Array
    ) -> tuple[Array | None, Any]:
        """The next carry, and each slot's flat action followed by its extras. `obs` is in the order of `inputs`."""
        carry, packed = self._act(weights, carry, obs, first, reward, key)
        return carry, np.asarray(packed)

    def fastest_device(self, weights: Weights, row: Step, carry: Array | None, devices: Sequence[Any]) -> Any:
        """An accelerator wins only where the network and the batch are large enough to pay for the transfers."""
        inputs = [row.obs[name] for name in self.inputs], row.first, row.reward, np.zeros(2, np.uint32)

        def seconds(device: Any) -> float:
            placed = jax.device_put(weights, device)
            return min(timeit.repeat(lambda: self(placed, carry, *inputs), number=1, repeat=8))

        return min(devices, key=seconds)


def acting_devices() -> list[Any]:
    """The default device and, if that is an accelerator, the CPU too."""
    default = jax.local_devices()[0]
    has_cpu = "cpu" in (jax.config.values["jax_platforms"] or "cpu")
    return [default, jax.local_devices(backend="cpu")[0]] if default.platform != "cpu" and has_cpu else [default]


def draw_keys(rng: np.random.Generator, count: int) -> Array:
    """Raw JAX keys, made without a call into JAX."""
    return rng.integers(2**32, size=(count, 2), dtype=np.uint32)
