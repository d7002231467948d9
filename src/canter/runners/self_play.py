"""The settings of self-play. They stand apart so that reading a config does not load JAX."""

import dataclasses
from typing import Annotated, Literal

from canter.core.settings import Between, Steps


@dataclasses.dataclass(frozen=True)
class SelfPlay:
    """A two-player game is played against a pool of the run's own past policies."""

    enabled: bool = False
    """Treat a two-player parallel env as a duel rather than a team. Turn-based games always are."""
    pool_size: Annotated[int, Between(1, 1024)] = 8
    """How many past policies are kept. The envs are shared out evenly among them."""
    promote_score: float | None = 0.2
    """The learner replaces the pool's oldest member once its mean score over `games` is above this."""
    score: Literal["wins", "return"] = "wins"
    """`wins` counts 1 for a win, 0 for a draw and -1 for a loss."""
    games: Annotated[int, Between(1, 1_000_000)] = 500
    """How many games since the last promotion the score is taken over."""
    promote_every: Steps | None = None
    """Also promote whenever this many env steps have passed without one."""
