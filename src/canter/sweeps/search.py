"""A search by Optuna. The study is rebuilt from the runs each time, so only the values tried need keeping."""

import collections
import contextlib
import json
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from canter.core.errors import CanterError
from canter.core.extras import require
from canter.core.settings import build, flatten, to_data
from canter.experiment import files, folder
from canter.experiment.records import read_run
from canter.sweeps.engines import Engine
from canter.sweeps.settings import Range, Sweep
from canter.sweeps.strategies import Ending, Strategy
from canter.sweeps.trials import Trial

LEDGER = "trials.json"
_MISSED = -1e12
_RUNGS = 160
_SECONDS_BETWEEN_LOOKS = 0.5


class OptunaSearch(Strategy):
    def __init__(self, sweep: Sweep, file: Path, out: Path) -> None:
        require("optuna", "search", "A search")
        super().__init__(sweep, file, out)
        assert sweep.search is not None
        self.settings, self.axis = (
            sweep.search,
            "seconds" if sweep.search.objective.startswith("seconds") else "env_steps",
        )
        if not self.settings.ranges:
            raise CanterError("search.ranges is empty. Give it a key, such as agent.gamma: {low: 0.9, high: 0.999}.")
        if self.settings.objective.endswith("to_return") and sweep.base.get("stop_at_return") is None:
            raise CanterError(f"The objective {self.settings.objective} needs base.stop_at_return.")
        self.distributions = {key: self._distribution(key, given) for key, given in self.settings.ranges.items()}
        self._live: dict[Path, tuple[Trial, Any, set[int]]] = {}
        self._looked_at = 0.0

    def _distribution(self, key: str, given: Any) -> Any:
        """Checks each choice, or both ends. Choices travel as JSON, since Optuna takes no lists."""
        from optuna import distributions

        if isinstance(given, list) and given:
            for value in given:
                self._check(key, value)
            return distributions.CategoricalDistribution([json.dumps(value) for value in given])
        own = build(Range, given, f"search.ranges.{key}.")
        if not own.low < own.high or (own.log and own.low <= 0):
            raise CanterError(f"search.ranges.{key} needs a low below its high, and above 0 if it is on a log scale.")
        if all([type(self._check(key, given.get(end, 0))) is int for end in ("low", "high")]):  # noqa: C419
            return distributions.IntDistribution(int(own.low), int(own.high), own.log)
        return distributions.FloatDistribution(own.low, own.high, own.log)

    def _check(self, key: str, value: Any) -> Any:
        """The value as the run would take it. The other keys are at their first choice or their low end."""
        firsts = {
            k: own[0] if isinstance(own, list) else own["low"]
            for k, own in self.settings.ranges.items()
            if _is_range(own)
        }
        config, agent = self.check(self.trial(firsts | {key: value}, "trial"))
        return flatten(to_data(config) | {"agent": to_data(agent)}).get(key, value)

    @property
    def count(self) -> int:
        return self.settings.trials

    def merit(self, trial: Trial) -> float | None:
        """Higher is better. A run that misses its return ranks below all that reach it, by how near it came."""
        if not folder.is_run(trial.path):
            return None
        run, objective = read_run(trial.path), self.settings.objective
        if not objective.endswith("to_return"):
            return run.last(objective)
        reached = run.status.get("reason") == "stop_at_return"
        return -run.last(self.axis) if reached else _MISSED + (run.last("episode_return") or 0)

    def rank(self, trial: Trial) -> Any:
        merit = self.merit(trial)
        return merit is None, trial.prune_marker.exists(), -(merit or 0)

    def _report(self, trial: Trial, asked: Any, told: set[int]) -> bool:
        """Tells Optuna the return at each step of a geometric ladder. Returns whether the run is past its warm-up."""
        if not folder.is_run(trial.path) or not (run := read_run(trial.path)).rows:
            return False
        for row in run.rows:
            rung = int(4 * math.log2(1 + row[self.axis]))
            if rung not in told and row["episode_return"] is not None:
                told.add(rung)
                asked.report(row["episode_return"], rung)
        return run.rows[-1]["env_steps"] >= run.config["steps"] / 5

    def _prune(self) -> None:
        if self.settings.prune and time.monotonic() - self._looked_at > _SECONDS_BETWEEN_LOOKS:
            for trial, asked, told in self._live.values():
                if self._report(trial, asked, told) and asked.should_prune():
                    trial.prune_marker.touch()
            self._looked_at = time.monotonic()

    def _tell(self, study: Any, trial: Trial, error: Exception | None) -> None:
        from optuna.trial import TrialState

        _, asked, told = self._live.pop(trial.path)
        self._report(trial, asked, told)
        if error or (merit := self.merit(trial)) is None:
            study.tell(asked, state=TrialState.FAIL)
        elif folder.read_status(trial.path)["reason"] == "callback":
            study.tell(asked, state=TrialState.PRUNED)
        else:
            trial.prune_marker.unlink(missing_ok=True)  # it came too late
            last = read_run(trial.path).last("episode_return")
            for rung in range(max(told, default=_RUNGS) + 1, _RUNGS):  # slower runs are held to where it ended
                asked.report(last, rung)
            study.tell(asked, merit)

    def run(self, engine: Engine, say: Callable[[str], None]) -> Iterator[Ending]:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        tried = []
        with contextlib.suppress(FileNotFoundError):
            tried = json.loads((self.out / LEDGER).read_bytes())
        # A sampler that started from the same seed again would offer the same first values again.
        sampler = optuna.samplers.TPESampler(seed=self.settings.seed + len(tried), n_startup_trials=8)
        pruner = optuna.pruners.MedianPruner(n_startup_trials=3)
        study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
        skipped: collections.deque[Ending] = collections.deque()

        def trials() -> Iterator[Trial]:
            for number in range(self.settings.trials):
                if number < len(tried):
                    study.enqueue_trial(tried[number])
                asked = self._ask(study)
                if number == len(tried):
                    tried.append(asked.params)
                    files.write_atomically(self.out / LEDGER, json.dumps(tried).encode())
                point = {key: json.loads(own) if isinstance(own, str) else own for key, own in asked.params.items()}
                trial = self.trial(point, f"trial-{number:03d}")
                self._live[trial.path] = trial, asked, set()
                if trial.is_done():
                    self._tell(study, trial, None)
                    skipped.append((trial, None))
                else:
                    yield trial

        for trial, error in engine.run(trials(), self._prune):
            self._tell(study, trial, error)
            yield trial, error
        yield from skipped

    def _ask(self, study: Any) -> Any:
        try:
            return study.ask(self.distributions)
        except ValueError as error:
            raise CanterError(f"{self.out} holds a search over other choices: {error} Choose another --out.") from error


def _is_range(given: Any) -> bool:
    return bool(given) if isinstance(given, list) else isinstance(given, dict) and "low" in given
