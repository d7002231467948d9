"""Advantage actor-critic (Mnih et al., 2016): one gradient step on each short rollout."""

from typing import Literal

from canter.agents.base import Metrics
from canter.agents.policy_gradient import PolicyGradient
from canter.agents.samples import Samples
from canter.core.settings import Fraction, Positive
from canter.core.types import Array


class A2C(PolicyGradient):
    learning_rate: Positive = 4e-3
    gae_lambda: Fraction = 0.9
    initial_std: Positive = 0.5
    schedule: Literal["constant", "linear", "adaptive"] = "linear"
    max_grad_norm: Positive | None = 0.5

    def default_batch(self, slots: int) -> tuple[int, int]:
        return 16, 1

    def policy_loss(self, log_prob: Array, samples: Samples) -> tuple[Array, Metrics]:
        return -log_prob * self.weighted_advantage(samples), {}
