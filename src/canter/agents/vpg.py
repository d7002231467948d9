"""Vanilla policy gradient (Williams, 1992), with a learned baseline and long rollouts."""

from canter.agents.a2c import A2C
from canter.agents.samples import Rollout
from canter.core.settings import Fraction, Positive
from canter.core.types import Array
from canter.ops.returns import Estimate, gae


class VPG(A2C):
    """Advantages come from GAE, while the critic learns the whole discounted return."""

    learning_rate: Positive = 3e-3
    gae_lambda: Fraction = 0.98

    def default_batch(self, slots: int) -> tuple[int, int]:
        return max(64, 1024 // slots), 1

    def estimate(self, rollout: Rollout, values: Array, outcomes: Array, lag_ratio: Array) -> Estimate:
        whole = gae(
            rewards=rollout.rewards, values=values, outcomes=outcomes, flow=rollout.flow, gamma=self.gamma, decay=1.0
        )
        return super().estimate(rollout, values, outcomes, lag_ratio)._replace(target=whole.target)
