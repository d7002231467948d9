"""Advantage actor-critic (Mnih et al., 2016): one gradient step on each short rollout."""

from typing import ClassVar, Literal

from canter.agents.base import Metrics
from canter.agents.policy_gradient import PolicyGradient
from canter.agents.samples import Samples
from canter.core.settings import NonNegative, Positive
from canter.core.types import Array


class A2C(PolicyGradient):
    # Many envs in step with one another would spend dozens of updates on one part of an episode, and forget the rest.
    default_envs: ClassVar[int] = 8

    learning_rate: Positive = 2e-3
    bounds_coef: NonNegative = 0.01
    schedule: Literal["constant", "linear", "adaptive"] = "linear"
    max_grad_norm: Positive | None = 0.5

    def default_batch(self, slots: int) -> tuple[int, int]:
        return max(8, 256 // slots), 1

    def policy_loss(self, log_prob: Array, samples: Samples) -> tuple[Array, Metrics]:
        return -log_prob * self.weighted_advantage(samples), {}
