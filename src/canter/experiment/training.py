"""The outer loop: advance, then log, evaluate, save or stop."""

import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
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
from canter.runners.episodes import RETURN
from canter.runners.host import HostRunner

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
        return min(
            1.0, self.start_progress + (1 - self.start_progress) * (steps - self.start) / max(self.end - self.start, 1)
        )

    def towards(self, end: int, steps: int) -> "Schedule":
        return self if end == self.end else Schedule(end, steps, self.progress(steps))


class Training:
    """One process's stretch of a run, whose folder it has locked."""

    def __init__(self, plan: Plan, path: Path, runner: HostRunner, began: float) -> None:
        assert plan.config.steps is not None
        self.plan, self.config, self.path, self.runner = plan, plan.config, path, runner
        self.saver, self.evaluation = (
            Saver(path, runner),
            PeriodicEvaluation(plan.config, plan.source, plan.resources, runner),
        )
        self.schedule = Schedule(plan.config.steps)
        self._origin = began
        self._log_sizes: Mapping[str, int] = {}
        self._saved_at = self._logged_at = (0, 0.0)  # env steps and seconds
        self._best = -math.inf

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._origin

    def resume(self, force: bool) -> None:
        """Goes back to the newest intact checkpoint, if there is any."""
        if found := checkpoints.listing(self.path, LATEST):
            used = checkpoints.first_intact(found, lambda checkpoint: self._restore(checkpoint, force))
            for damaged in found[: found.index(used)]:
                files.remove(aside := damaged.with_name(f"damaged-{damaged.name}"))
                damaged.replace(aside)
        with contextlib.suppress(DamagedError):
            best = checkpoints.first_intact(
                checkpoints.listing(self.path, BEST), lambda best: (best, best.arrays("policy"))
            )
            self._best = best[0].record["eval_return"]
            if self.plan.changes(best[0].record) and self.evaluation.enabled:  # its score was earned on another task
                self._best = self.evaluation.score(from_named(self.runner.policy, best[1]))

    def _restore(self, checkpoint: Checkpoint, force: bool) -> Path:
        record = checkpoint.record
        if changes := self.plan.changes(record):
            if not force:
                raise CanterError(
                    f"{self.path} has changed since it was saved: {'; '.join(changes)}. Undo that, go on anyway with --force, or start a new run with --init-from."
                )
            log.warning("Going on although %s.", "; ".join(changes))
        if not self.saver.restore(checkpoint):
            log.warning("The envs' state was not saved, so their episodes restart.")
        self.schedule = Schedule(**record["schedule"]).towards(self.schedule.end, record["env_steps"])
        self._origin -= record["seconds"]
        self._log_sizes = record["logs"]
        self.evaluation.spent, self.saver.spent = record["spent"]["evaluate"], record["spent"]["save"]
        self._saved_at = self._logged_at = record["env_steps"], self.seconds
        return checkpoint.path

    def stop_reason(self) -> str | None:
        config, window = self.config, self.runner.window
        if (
            config.stop_at_return is not None
            and window.is_full
            and (window.mean(RETURN) or 0.0) >= config.stop_at_return
        ):
            return "stop_at_return"
        if self.runner.env_steps >= self.schedule.end:
            return "steps"
        return (
            "max_seconds"
            if config.max_seconds and self.seconds >= config.max_seconds and self.runner.iteration
            else None
        )

    def run(
        self, callbacks: Sequence[Callback], show: Callable[[Mapping[str, Any]], None], request: StopRequest
    ) -> str | None:
        """Trains until there is a reason to stop, and returns it; None if a signal came first."""
        self._metrics = MetricsWriter(self.path, self._log_sizes)
        try:
            folder.write_status(self.path, "running")
            reason = self._loop(callbacks, show, request)
            self._checkpoint()
            self.saver.wait()
        except BaseException as error:
            self._fail(error)
            raise
        finally:
            self.saver.close()
            self.evaluation.close()
            self._metrics.close()
        folder.write_status(
            self.path, *(("finished", reason) if reason else ("interrupted", request.signal and request.signal.name))
        )
        return reason

    def _loop(
        self, callbacks: Sequence[Callback], show: Callable[[Mapping[str, Any]], None], request: StopRequest
    ) -> str | None:
        runner, config, reason = self.runner, self.config, self.stop_reason()
        assert config.log_every is not None
        while not (reason or request.signal):
            before = runner.env_steps
            runner.advance(self.schedule.progress(before))
            if reason := self.stop_reason():
                runner.catch_up(self.schedule.progress(runner.env_steps))
            steps, every = runner.env_steps, config.evaluation.every
            due = bool(reason or (every and steps // every > before // every))
            if (due or steps // config.log_every > before // config.log_every) and steps > self._logged_at[0]:
                row = self._row()
                self._evaluate(row, due or self.evaluation.affordable(self.seconds))
                answers = [callback(row, TrainedPolicy(runner.policy)) for callback in callbacks]
                if not reason and any(answer is not None and not answer for answer in answers):
                    reason = "callback"
                    self._evaluate(row, "eval_return" not in row)
                self._metrics.write(row)
                show(row)
            for milestone in config.checkpoint.milestones:
                if before < milestone <= steps:
                    self._save(MILESTONE, milestone)
            self.saver.tend()
            if not reason and self.seconds - self._saved_at[1] >= config.checkpoint.every_seconds:
                self._checkpoint()
        return reason

    def _row(self) -> dict[str, Any]:
        runner, (steps, seconds) = self.runner, self._logged_at
        self._logged_at = runner.env_steps, self.seconds
        return {
            "env_steps": runner.env_steps,
            "seconds": self._logged_at[1],
            RETURN: runner.window.mean(RETURN),
            "episodes": runner.window.count,
            "steps_per_second": (runner.env_steps - steps) / (self._logged_at[1] - seconds),
            **{name: runner.window.mean(name) for name in runner.window.totals},
            **runner.env.metrics(),
            **runner.diagnostics(),
            **{f"time/{name}": spent for name, spent in (runner.seconds | runner.collector.seconds).items()},
            "time/evaluate": self.evaluation.spent,
            "time/save": self.saver.spent,
        }

    def _evaluate(self, row: dict[str, Any], wanted: bool) -> None:
        if wanted and self.evaluation.enabled:
            self.runner.check_weights()
            score = row["eval_return"] = self.evaluation.score(self.runner.policy)
            if score >= self._best:
                self._best = score
                self._save(BEST, self.runner.env_steps, eval_return=score)

    def _checkpoint(self, mid_episode: bool = True) -> None:
        if self.runner.env_steps > self._saved_at[0] or not checkpoints.listing(self.path, LATEST):
            self._save(LATEST, self.runner.env_steps, mid_episode)
            self._saved_at = self.runner.env_steps, self.seconds

    def _save(self, kind: str, steps: int, mid_episode: bool = True, **details: Any) -> None:
        record = {
            "env_steps": self.runner.env_steps,
            "seconds": self.seconds,
            **details,
            "config": to_data(self.config),
            "fingerprint": self.plan.fingerprint,
            "spec": self.runner.env.spec.to_data(),
            "schedule": dataclasses.asdict(self.schedule),
            "logs": self._metrics.sizes,
            "spent": {"evaluate": self.evaluation.spent, "save": self.saver.spent},
        }
        self.saver.save(kind, steps, record, self._metrics.sync, mid_episode)

    def _fail(self, error: BaseException) -> None:
        """Keeps what was learned before the fault, if that is still sound, without hiding the fault itself."""
        if isinstance(error, Exception) and self.runner.iteration:
            with contextlib.suppress(Exception):
                self._checkpoint(mid_episode=False)
                self.saver.wait()
        with contextlib.suppress(OSError):
            status = "failed" if isinstance(error, Exception) else "interrupted"
            folder.write_status(self.path, status, f"{type(error).__name__}: {error}")
