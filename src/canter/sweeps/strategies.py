"""What every way of choosing runs shares, and the plainest of them: the grid."""

import abc
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from canter.core.errors import CanterError
from canter.sweeps.engines import Engine
from canter.sweeps.settings import MOST_RUNS, Sweep
from canter.sweeps.trials import Checker, Trial, run_name

Ending = tuple[Trial, Exception | None]


class Strategy(abc.ABC):
    """Building one checks all its settings, and writes nothing."""

    def __init__(self, sweep: Sweep, file: Path, out: Path) -> None:
        self.sweep, self.file, self.out, self.check = sweep, file, out, Checker()

    def trial(self, point: Mapping[str, Any], name: str, **options: Any) -> Trial:
        return Trial(self.file, self.sweep.base, point, self.out / name, **options)

    @property
    @abc.abstractmethod
    def count(self) -> int:
        """How many runs there will be."""

    @abc.abstractmethod
    def run(self, engine: Engine, say: Callable[[str], None]) -> Iterator[Ending]:
        """Every run as it ends for good, with its error. Those that had already finished are among them."""

    def rank(self, trial: Trial) -> Any:
        """Its place in the summary."""
        return trial.path.name


def run_or_skip(engine: Engine, trials: list[Trial]) -> Iterator[Ending]:
    waiting = []
    for trial in trials:
        if trial.is_done():
            yield trial, None
        else:
            waiting.append(trial)
    yield from engine.run(waiting)


class Grid(Strategy):
    def __init__(self, sweep: Sweep, file: Path, out: Path) -> None:
        super().__init__(sweep, file, out)
        for key, values in sweep.grid.items():
            if not (isinstance(values, list) and values):
                raise CanterError(f"grid.{key} must be a list of values, such as [1, 2], not {values!r}.")
        if (count := math.prod(map(len, sweep.grid.values()))) > MOST_RUNS:
            raise CanterError(f"The grid has {count:,} runs, and a sweep may have {MOST_RUNS:,}. Use a search.")
        points = (dict(zip(sweep.grid, values, strict=True)) for values in itertools.product(*sweep.grid.values()))
        self.trials = {(name := run_name(point)): self.trial(point, name) for point in points}
        self._order = {name: index for index, name in enumerate(self.trials)}
        for trial in self.trials.values():
            self.check(trial)

    @property
    def count(self) -> int:
        return len(self.trials)

    def run(self, engine: Engine, say: Callable[[str], None]) -> Iterator[Ending]:
        return run_or_skip(engine, list(self.trials.values()))

    def rank(self, trial: Trial) -> int:
        return self._order[trial.path.name]
