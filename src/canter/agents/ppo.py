"""Proximal policy optimisation (Schulman et al., 2017)."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import jax.numpy as jnp

from canter.agents.base import Metrics
from canter.agents.policy_gradient import PolicyGradient
from canter.agents.samples import Samples
from canter.core.settings import Between, Positive
from canter.core.types import Array
from canter.ops.losses import clipped_surrogate


class PPO(PolicyGradient):
    """Clips the change from the policy that the update starts with."""

    clip: Positive = 0.2
    """How far the probability ratio may move from 1 before it stops paying."""
    smooth_clip: bool = False
    """Clip the ratio with a sigmoid."""

    learning_rate: Positive = 2e-3
    epochs: Annotated[int, Between(1, 1000)] = 4
    recompute_advantages: bool = True
    optimizer: str | Callable[..., Any] = "soap"
    schedule: Literal["constant", "linear", "adaptive"] = "adaptive"

    def default_batch(self, slots: int) -> tuple[int, int]:
        return super().default_batch(slots)[0], 8

    def policy_loss(self, log_prob: Array, samples: Samples) -> tuple[Array, Metrics]:
        ratio = jnp.exp(jnp.minimum(log_prob - samples.old_log_prob, 20.0))
        advantage = self.weighted_advantage(samples)
        loss = clipped_surrogate(ratio=ratio, advantage=advantage, clip=self.clip, smooth=self.smooth_clip)
        return loss, {"clip_fraction": (jnp.abs(ratio - 1) > self.clip).astype(jnp.float32)}
