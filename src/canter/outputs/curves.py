"""Groups the runs that differ only in seed, and summarises their learning curves."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from canter.core.errors import CanterError
from canter.experiment.records import Record

AXES = {"env_steps": "Env steps", "seconds": "Seconds"}
_POINTS, _RESAMPLES = 100, 500
_NOT_SETTINGS = ("seed", "threads", "log_every", "versions", "checkpoint")


class Curve(NamedTuple):
    x: Any
    middle: Any
    low: Any
    high: Any


def interquartile_mean(values: Any) -> Any:
    """Over the last axis, the mean without the highest and the lowest quarter (Agarwal et al., 2021)."""
    cut = values.shape[-1] // 4
    return np.sort(values, -1)[..., cut : values.shape[-1] - cut].mean(-1)


@dataclasses.dataclass
class Group:
    """Runs that differ only in seed."""

    settings: dict[str, Any]
    runs: list[Record]
    name: str = ""

    @property
    def unfinished(self) -> int:
        return sum(run.trouble is not None for run in self.runs)

    def curve(self, axis: str) -> Curve | None:
        """With a 95% bootstrap interval. A run that ends early keeps its last return, so it cannot drop out."""
        series = [
            np.array(points).T
            for run in self.runs
            if (points := [(row[axis], row["episode_return"]) for row in run.rows if row["episode_return"] is not None])
        ]
        if not series:
            return None
        x = np.linspace(min(own[0] for own, _ in series), max(own[-1] for own, _ in series), _POINTS)
        returns = np.stack([np.interp(x, *own) for own in series], -1)
        resamples = np.random.default_rng(0).integers(len(series), size=(_RESAMPLES, len(series)))
        low, high = np.percentile(interquartile_mean(returns[:, resamples]), [2.5, 97.5], axis=1)
        return Curve(x, interquartile_mean(returns), low, high)

    def spent(self) -> dict[str, float]:
        """The mean seconds of a run, by purpose."""
        lasts = [run.rows[-1] for run in self.runs if run.rows]
        names = dict.fromkeys(name for row in lasts for name in row if name.startswith("time/"))
        return {name.removeprefix("time/"): float(np.mean([row.get(name) or 0 for row in lasts])) for name in names}


def group_runs(runs: Sequence[Record]) -> list[Group]:
    if not runs:
        raise CanterError("Name at least one run folder.")
    groups: dict[str, Group] = {}
    for run in runs:
        settings = {key: value for key, value in run.config.items() if key.partition(".")[0] not in _NOT_SETTINGS}
        groups.setdefault(json.dumps(settings, sort_keys=True, default=str), Group(settings, [])).runs.append(run)
    for group in groups.values():
        first, parents = group.runs[0].path, {run.path.parent for run in group.runs}
        alone_there = len(parents) == 1 and sum(run.path.parent in parents for run in runs) == len(group.runs) > 1
        group.name = first.parent.as_posix() if alone_there and first.parent.name else first.as_posix()
    return list(groups.values())


def differing(groups: Sequence[Group]) -> list[str]:
    """The settings on which two groups that both have them disagree, and the env's keywords that only some have."""
    keys = dict.fromkeys(key for group in groups for key in group.settings)

    def values(key: str) -> set[str]:
        return {repr(g.settings.get(key)) for g in groups if key in g.settings or not key.startswith("agent.")}

    return [key for key in keys if len(values(key)) > 1]
