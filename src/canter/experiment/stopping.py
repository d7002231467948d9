"""When a run ends."""

import math
from collections.abc import Mapping
from typing import Any

from canter.experiment.config import Config
from canter.runners.episodes import RETURN, EpisodeWindow

MARGIN = 0.05
"""How far, as a share of `stop_at_return`, the last policy's evaluation may fall short of it."""
RETRY_AFTER, MOST_OVERTIME = 0.05, 0.2
"""As shares of the steps that it took to meet `stop_at_return`."""
DECIDING_ROUNDS = 3
"""An evaluation that can end such a run plays this many times the usual episodes.

A policy that falls in one episode of five gets through ten without a fall 11% of the time, and thirty 0.1%.
"""


class Stopping:
    """The training episodes were played by earlier policies, and the newest one can be far worse than their mean.

    So a run that meets `stop_at_return` with a poor evaluation gets a little overtime to end on a better policy.
    """

    def __init__(self, config: Config, window: EpisodeWindow) -> None:
        self._config, self._window = config, window
        self.overtime: dict[str, Any] | None = None
        """The `goal`, the env steps at which it was `met`, and those `until` which the run goes on."""

    def restore(self, overtime: Mapping[str, Any] | None) -> None:
        self.overtime = dict(overtime) if overtime and overtime["goal"] == self._config.stop_at_return else None

    def reason(self, steps: int, seconds: float) -> str | None:
        limit = self._limit(steps, seconds)
        if self.overtime:
            return "stop_at_return" if limit or steps >= self.overtime["until"] else None
        for reason in ("stop_at_return", "enough_return"):
            goal = getattr(self._config, reason)
            if goal is not None and self._window.is_full and (self._window.mean(RETURN) or 0.0) >= goal:
                return reason
        return limit

    def _limit(self, steps: int, seconds: float) -> str | None:
        if steps >= (self._config.steps or 0):
            return "steps"
        return "max_seconds" if seconds >= (self._config.max_seconds or math.inf) else None

    def review(self, steps: int, seconds: float, row: Mapping[str, Any]) -> str | None:
        """The reason again, now that the policy which met `stop_at_return` has been evaluated.

        The mean is discounted by its standard error, as a policy that often falls can be lucky in a few episodes.
        """
        goal, met = self._config.stop_at_return, self.overtime["met"] if self.overtime else steps
        assert goal is not None
        is_poor = "eval_return" in row and row["eval_return"] - row["eval_error"] < goal - MARGIN * abs(goal)
        goes_on = is_poor and steps < (1 + MOST_OVERTIME) * met and not self._limit(steps, seconds)
        self.overtime = {"goal": goal, "met": met, "until": steps + goes_on * math.ceil(RETRY_AFTER * met)}
        return None if goes_on else "stop_at_return"

    def cut_short(self, steps: int) -> str:
        """The reason for a run that a callback ends."""
        if not self.overtime:
            return "callback"
        self.overtime = self.overtime | {"until": steps}
        return "stop_at_return"
