"""Actor-critic with Kronecker-factored trust regions (Wu et al., 2017): A2C with K-FAC."""

from collections.abc import Callable
from typing import Any, ClassVar

from canter.agents.a2c import A2C
from canter.core.settings import Fraction, Positive


class ACKTR(A2C):
    default_envs: ClassVar[int] = 4

    optimizer: str | Callable[..., Any] = "kfac"
    learning_rate: Positive = 0.1
    max_grad_norm: Positive | None = None
    gae_lambda: Fraction = 0.9
    initial_std: Positive = 0.5
