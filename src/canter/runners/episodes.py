"""Raw episode returns, lengths and the env's own metrics."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from canter.core.stream import transitions
from canter.core.types import GAME_OVER, SCORE, Arrays, Step

WINDOW = 100
RETURN, LENGTH = "episode_return", "episode_length"
OWN = "episode/"
"""Starts the names of the env's own metrics."""


class Finished(NamedTuple):
    """Episodes in the order in which they ended."""

    slots: npt.NDArray[np.intp]
    totals: Arrays


def by_env(steps: Step, width: int) -> Step:
    """A team's rows as one for each env, whose episode lasts while any agent's does.

    Its reward is the sum over the agents who acted, and its metrics are the mean.
    """
    if width == 1:
        return steps

    def total(values: Any) -> Any:
        return values.reshape(len(values), -1, width).sum(-1)

    valid = np.concatenate([np.zeros_like(steps.first[:1]), transitions(steps).valid])
    acted, over = total(valid), total(steps.active & ~(steps.terminated | steps.truncated)) == 0
    info = {name: total(np.where(valid, value, 0)) / np.maximum(acted, 1) for name, value in steps.info.items()}
    first, never = (acted == 0) & ~over, np.zeros_like(over)
    return Step({}, total(np.where(valid, steps.reward, 0)), over, never, first, ~never, None, info)


class EpisodeCounter:
    """Adds up each slot's episode across rollouts. An abandoned episode is dropped."""

    def __init__(self, slots: int) -> None:
        self.slots = slots
        self.running: Arrays = {}

    def add(self, steps: Step) -> Finished:
        flow = transitions(steps)
        rewards = steps.info.get(SCORE, steps.reward)[1:].reshape(*flow.valid.shape, -1).sum(-1, dtype=float)
        own = {OWN + name: value[1:] for name, value in steps.info.items() if name not in (SCORE, GAME_OVER)}
        self.running |= {name: np.zeros(self.slots) for name in (RETURN, LENGTH, *own) if name not in self.running}
        series: Mapping[str, Any] = {RETURN: rewards, LENGTH: 1.0, **own}
        over = flow.ended
        if GAME_OVER in steps.info:
            over = over & ((steps.info[GAME_OVER][1:] > 0) | steps.truncated[1:])
        abandoned = steps.first[1:] & ~flow.valid & (steps.first[:-1] | ~(steps.terminated | steps.truncated)[:-1])

        busy = np.flatnonzero((over | abandoned).any(0))  # most slots only need their sum
        columns, times = np.nonzero((over | abandoned)[:, busy].T)
        slots = busy[columns]
        follows = np.concatenate([[False], slots[1:] == slots[:-1]])[: len(slots)]
        kept = np.flatnonzero(over[times, slots])
        kept = kept[np.argsort(times[kept], kind="stable")]
        totals = {}
        for name, running in self.running.items():
            values = np.where(flow.valid, series.get(name, 0.0), 0.0)
            sums = running[busy] + values[:, busy].cumsum(0, dtype=float)
            at_ends = sums[times, columns]
            totals[name] = np.where(follows, np.diff(at_ends, prepend=0.0), at_ends)[kept]
            running += values.sum(0, dtype=float)
            running[slots] = sums[-1, columns] - at_ends  # of several writes to a slot, the last one stays
        return Finished(slots[kept], totals)


class EpisodeWindow:
    """The last 100 episodes or, with more slots than that, the last of each slot.

    The last 100 of thousands of slots would all come from whichever wave of endings passed last.
    """

    def __init__(self, slots: int) -> None:
        self.by_slot = slots > WINDOW
        self.filled = np.zeros(max(slots, WINDOW), bool)
        self.totals: Arrays = {}
        self.count = 0

    def add(self, finished: Finished) -> None:
        added = len(finished.slots)
        places = finished.slots if self.by_slot else np.arange(self.count, self.count + added) % WINDOW
        for name, totals in finished.totals.items():
            self.totals.setdefault(name, np.zeros(len(self.filled)))[places] = totals
        self.filled[places] = True
        self.count += added

    @property
    def is_full(self) -> bool:
        return bool(self.filled.all())

    def mean_since(self, count: int) -> float | None:
        """The mean return of those in the window that ended after the first `count` episodes."""
        fresh = np.arange(max(count, self.count - WINDOW), self.count) % WINDOW
        return float(self.totals[RETURN][self.filled if self.by_slot else fresh].mean()) if len(fresh) else None

    def mean(self, name: str) -> float | None:
        return float(self.totals[name][self.filled].mean()) if self.count else None
