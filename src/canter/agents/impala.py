"""IMPALA (Espeholt et al., 2018): actor-critic that corrects for a lagging actor with V-trace."""

from collections.abc import Callable
from typing import Any

from canter.agents.a2c import A2C
from canter.agents.policy_gradient import PolicyGradient
from canter.agents.samples import Rollout, Samples
from canter.core.settings import Positive
from canter.core.types import Array
from canter.ops.returns import Estimate, vtrace


class VTrace(PolicyGradient):
    """Replaces GAE, and the weighting of lagged samples, with V-trace."""

    rho_cap: Positive = 1.0
    """The cap on the importance ratio of each step's own error, and of its advantage."""
    trace_cap: Positive = 1.0
    """The cap on the importance ratio that carries later errors back."""

    def estimate(self, rollout: Rollout, values: Array, outcomes: Array, lag_ratio: Array) -> Estimate:
        return vtrace(
            rewards=rollout.rewards,
            values=values,
            outcomes=outcomes,
            flow=rollout.flow,
            gamma=self.gamma,
            decay=self.gae_lambda,
            ratio=lag_ratio[..., None],
            rho_cap=self.rho_cap,
            trace_cap=self.trace_cap,
        )

    def weighted_advantage(self, samples: Samples) -> Array:
        return samples.advantage


class IMPALA(VTrace, A2C):
    optimizer: str | Callable[..., Any] = "soap"

    def default_batch(self, slots: int) -> tuple[int, int]:
        return max(16, 512 // slots), 1
