"""Actor-critic with Kronecker-factored trust regions (Wu et al., 2017): A2C with K-FAC."""

from collections.abc import Callable
from typing import Any

from canter.agents.a2c import A2C
from canter.core.settings import Positive


class ACKTR(A2C):
    optimizer: str | Callable[..., Any] = "kfac"
    learning_rate: Positive = 0.1
    max_grad_norm: Positive | None = None
