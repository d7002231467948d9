"""What happens between a run's iterations: log, evaluate, save or stop."""

import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from canter.core.errors import CanterError
from canter.core.settings import to_data
from canter.core.trees import from_named
from canter.experiment import checkpoints, files, folder
from canter.experiment.checkpoints import BEST, LATEST, MILESTONE, Checkpoint, DamagedError
from canter.experiment.evaluation import PeriodicEvaluation
from canter.experiment.metrics import MetricsWriter
from canter.experiment.plan import Plan
from canter.experiment.policy import TrainedPolicy
from canter.experiment.saver import Saver
from canter.experiment.signals import StopRequest
from canter.experiment.stopping import DECIDING_ROUNDS, Stopping
from canter.runners.base import Runner
from canter.runners.episodes import RETURN

Callback = Callable[[Mapping[str, Any], TrainedPolicy], bool | None]
"""Called with each row of metrics and the current policy. Returning False ends the run."""

log = logging.getLogger("canter")


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Progress as a line through the env steps. A new budget bends it from where it is, so no schedule jumps."""

    end: int
    start: int = 0
    start_progress: float = 0.0

    def progress(self, steps: int) -> float:
        share = (steps - self.start) / max(self.end - self.start, 1)
        return min(1.0, self.start_progress + (1 - self.start_progress) * share)

    def towards(self, end: int, steps: int) -> "Schedule":
        return self if end == self.end else Schedule(end, steps, self.progress(steps))


class Training:
    """One process's stretch of a run, whose folder it has locked. The caller advances the runner."""

    def __init__(self, plan: Plan, path: Path, runner: Runner, began: float, peers: int = 1) -> None:
        """`peers` runs share this process's time, and so its budget for evaluation."""
        assert plan.config.steps is not None
        self.plan, self.config, self.path, self.runner = plan, plan.config, path, runner
        self.saver = Saver(path, runner)
        self.evaluation = PeriodicEvaluation(plan.config, plan.source, plan.resources, runner)
        self.schedule = Schedule(plan.config.steps)
        self._stopping = Stopping(plan.config, runner.window)
        self.reason: str | None = None
        """Why the run has ended, once it has."""
        self.listeners: list[Callable[[Mapping[str, Any]], None]] = []
        """Each is told every row that is written."""
        self._origin, self._peers = began, peers
        self._log_sizes: Mapping[str, int] = {}
        self._saved_at = self._logged_at = (0, 0.0)  # env steps and seconds
        self._tended_at = self._earlier_episodes = 0
        self._actors: dict[Any, Any] = {}
        self._best = -math.inf

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._origin

    @property
    def progress(self) -> float:
        steps, early_end = self.runner.env_steps, self.config.schedule_steps
        return max(self.schedule.progress(steps), Schedule(early_end).progress(steps) if early_end else 0.0)

    def resume(self, force: bool) -> None:
        """Goes back to the newest intact checkpoint, if there is any."""
        if found := checkpoints.listing(self.path, LATEST):
            used = checkpoints.first_intact(found, lambda checkpoint: self._restore(checkpoint, force))
            for damaged in found[: found.index(used)]:
                files.remove(aside := damaged.with_name(f"damaged-{damaged.name}"))
                damaged.replace(aside)
        elif folder.read_status(self.path)["status"] == "finished":
            raise CanterError(
                f"{self.path} finished, but its checkpoints are gone. "
                "Starting again there would erase its metrics; choose another --out."
            )
        else:
            self._accept(
                {"config": files.read_yaml(self.path / folder.CONFIG), "fingerprint": self.plan.fingerprint}, force
            )
        with contextlib.suppress(DamagedError):
            bests = checkpoints.listing(self.path, BEST)
            record, weights = checkpoints.first_intact(bests, lambda best: (best.record, best.arrays("policy")))
            self._best = record["eval_return"]
            if self.plan.changes(record) and self.evaluation.enabled:  # its score was earned on another task
                self._best, _ = self.evaluation.score(from_named(self.runner.policy, weights))

    def _accept(self, record: Mapping[str, Any], force: bool) -> None:
        if changes := "; ".join(self.plan.changes(record)):
            if not force:
                raise CanterError(
                    f"{self.path} is not as it was saved: {changes}. "
                    "Undo that, go on anyway with --force, or start a new run with --init-from."
                )
            log.warning("Going on although %s.", changes)

    def _restore(self, checkpoint: Checkpoint, force: bool) -> Path:
        self._accept(record := checkpoint.record, force)
        if not self.saver.restore(checkpoint):
            log.warning("The envs' state could not be saved, so their episodes restart.")
            self.runner.restart_episodes()
        self.schedule = Schedule(**record["schedule"]).towards(self.schedule.end, record["env_steps"])
        self._origin -= record["seconds"]
        self._log_sizes, self._tended_at = record["logs"], record["env_steps"]
        self.evaluation.spent, self.saver.spent = record["spent"]["evaluate"], record["spent"]["save"]
        self._saved_at = self._logged_at = record["env_steps"], self.seconds
        self._stopping.restore(record.get("overtime"))
        self.reason = self._stopping.reason(record["env_steps"], self.seconds)
        self._earlier_episodes = self.runner.window.count
        return checkpoint.path

    @contextlib.contextmanager
    def running(self, request: StopRequest) -> Iterator[None]:
        """Saves on the way out, and records how the run ended."""
        self._metrics = MetricsWriter(self.path, self._log_sizes)
        with contextlib.closing(self._metrics), contextlib.closing(self.evaluation), contextlib.closing(self.saver):
            try:
                folder.write_status(self.path, "running")
                yield
                self._checkpoint()
                self.saver.wait()
            except BaseException as error:
                self._fail(error)
                raise
        cause = request.signal.name if request.signal else None
        folder.write_status(self.path, "finished" if self.reason else "interrupted", self.reason or cause)

    def keep_untrained(self) -> None:
        """Ends the run with the weights that it was given."""
        self.reason = "imported"
        self._save(LATEST, 0)

    def tend(self, callbacks: Sequence[Callback]) -> dict[str, Any] | None:
        """To be called after each iteration. Returns the row of metrics, if one was due."""
        config, before, steps = self.config, self._tended_at, self.runner.env_steps
        self._tended_at, self.reason, row = steps, self._stopping.reason(steps, self.seconds), None
        if self.reason:
            self.runner.catch_up(self.progress)

        def passed(period: int | None) -> bool:
            return period is not None and steps // period > before // period

        evaluates = bool(self.reason) or passed(config.evaluation.every)
        if (evaluates or passed(config.log_every)) and steps > self._logged_at[0]:
            row = self._row()
            self._evaluate(row, evaluates or self.evaluation.affordable(self.seconds / self._peers))
            if self.reason == "stop_at_return":
                self.reason = self._stopping.review(steps, self.seconds, row)
            answers = [callback(row, TrainedPolicy(self.runner.policy, self._actors)) for callback in callbacks]
            if not self.reason and any(answer is not None and not answer for answer in answers):
                self.reason = self._stopping.cut_short(steps)
                self._evaluate(row, "eval_return" not in row)
            self._metrics.write(row)
            for listener in self.listeners:
                listener(row)
        for milestone in config.checkpoint.milestones:
            if before < milestone <= steps:
                self._save(MILESTONE, milestone)
        self.saver.tend()
        if self.reason or self.seconds - self._saved_at[1] >= config.checkpoint.every_seconds:
            self._checkpoint()
        return row

    def _row(self) -> dict[str, Any]:
        runner, (steps, seconds), diagnostics = self.runner, self._logged_at, self.runner.diagnostics()
        self._logged_at = runner.env_steps, self.seconds
        spent = runner.seconds | {"evaluate": self.evaluation.spent, "save": self.saver.spent}
        return {
            "env_steps": runner.env_steps,
            "seconds": self._logged_at[1],
            RETURN: runner.window.mean(RETURN),
            "episodes": runner.window.count,
            "steps_per_second": (runner.env_steps - steps) / (self._logged_at[1] - seconds),
            **{name: runner.window.mean(name) for name in runner.window.totals},
            **runner.env.metrics(),
            **(runner.league.metrics(runner.window) if runner.league else {}),
            **diagnostics,
            **{f"time/{purpose}": total for purpose, total in spent.items()},
        }

    def _evaluate(self, row: dict[str, Any], wanted: bool) -> None:
        if wanted and self.evaluation.enabled:
            self.runner.check_weights()
            rounds = DECIDING_ROUNDS if self.reason == "stop_at_return" else 1
            score, error = self.evaluation.score(self.runner.policy, rounds)
            row |= {"eval_return": score, "eval_error": error}
            if score >= self._best:
                self._best = score
                self._save(BEST, self.runner.env_steps, eval_return=score)

    def _checkpoint(self, mid_episode: bool = True) -> None:
        if self.runner.env_steps > self._saved_at[0]:
            self._save(LATEST, self.runner.env_steps, mid_episode)
            self._saved_at = self.runner.env_steps, self.seconds

    def _save(self, kind: str, steps: int, mid_episode: bool = True, **details: Any) -> None:
        record = {
            "env_steps": self.runner.env_steps,
            "seconds": self.seconds,
            "return_since_start": self.runner.window.mean_since(self._earlier_episodes),
            **details,
            "config": to_data(self.config),
            "fingerprint": self.plan.fingerprint,
            "spec": self.runner.env.spec.to_data(),
            "schedule": dataclasses.asdict(self.schedule),
            "overtime": self._stopping.overtime,
            "logs": self._metrics.sizes,
            "spent": {"evaluate": self.evaluation.spent, "save": self.saver.spent},
        }
        self.saver.save(kind, steps, record, self._metrics.sync, mid_episode)

    def _fail(self, error: BaseException) -> None:
        """Keeps what was learned before the fault, if that is still sound, without hiding the fault itself."""
        if isinstance(error, Exception):
            with contextlib.suppress(Exception):
                self._checkpoint(mid_episode=False)
                self.saver.wait()
        with contextlib.suppress(OSError):
            status = "failed" if isinstance(error, Exception) else "interrupted"
            folder.write_status(self.path, status, f"{type(error).__name__}: {error}")
