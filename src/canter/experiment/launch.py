"""Sets runs up in their folders, and drives them to their end."""

import contextlib
import dataclasses
import errno
import shlex
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from canter.core.agent import State
from canter.core.errors import CanterError
from canter.core.settings import PYTHON_OBJECT, to_data
from canter.core.trees import from_named
from canter.envs.device import DeviceBatch
from canter.envs.source import EnvSource
from canter.experiment import checkpoints, folder, progress, runtime
from canter.experiment.config import Config
from canter.experiment.plan import Plan, make_plan
from canter.experiment.policy import TrainedPolicy
from canter.experiment.signals import StopRequest, deferred_signals
from canter.experiment.tracking import tracked
from canter.experiment.training import Callback, Training
from canter.runners.base import Runner
from canter.runners.compiled import CompiledRunner
from canter.runners.episodes import RETURN
from canter.runners.host import HostRunner
from canter.runners.placement import ONE_DEVICE, Placement
from canter.runners.population import Member, Population


@dataclasses.dataclass(frozen=True)
class Run:
    """A run that has ended."""

    path: Path
    policy: TrainedPolicy = dataclasses.field(repr=False)
    """The latest policy."""
    metrics: list[dict[str, Any]] = dataclasses.field(repr=False)
    """The rows of `metrics.jsonl`. Of several processes, only the first has them."""
    reason: str
    """What ended it: `steps`, `stop_at_return`, `enough_return`, `max_seconds` or `callback`."""
    missed_return: bool
    """Whether it ended short of a `stop_at_return`."""


class Job(NamedTuple):
    config: Config
    path: Path | None
    resuming: bool


class Adoption(NamedTuple):
    """How a member of a population goes on."""

    donor: Path | None
    """A checkpoint whose learner replaces the run's own, if the run still stands at `env_steps`."""
    env_steps: int
    free_keys: tuple[str, ...]
    """The settings that may have changed."""


@dataclasses.dataclass(frozen=True)
class Options:
    force: bool = False
    callbacks: Sequence[Callback] = ()
    quiet: bool = False
    placement: Placement = ONE_DEVICE
    began: float = dataclasses.field(default_factory=time.perf_counter)
    wandb: str | None = None
    adoption: Adoption | None = None

    def say(self, text: str) -> None:
        if not self.quiet:
            print(text, flush=True)


def make_runner(plan: Plan, placement: Placement, inherit: bool, grouped: bool = False) -> Runner:
    """With `inherit`, the weights come from the config's `init_from`."""
    arguments, env = (plan.learner, plan.initial_state(inherit), plan.config.seed), plan.env
    if isinstance(env, DeviceBatch):
        runner: Runner = (Member if grouped else CompiledRunner)(env, *arguments, placement)
    else:
        runner = HostRunner(env, *arguments, plan.config.overlap, placement, plan.config.max_lag)
    if env.has_opponent:
        runner.play_self(plan.config.self_play)
    runner.restart_episodes()
    return runner


def launch(jobs: Sequence[Job], source: EnvSource, options: Options) -> list[Run]:
    """Several jobs must be seeds of one config on a device simulator. They train as one program."""
    placement = options.placement
    with contextlib.ExitStack() as stack:
        stop = stack.enter_context(deferred_signals())
        stack.enter_context(runtime.training_context(jobs[0].config.debug))
        plans = [stack.enter_context(make_plan(job.config, source, placement)) for job in jobs]
        runners = []
        for job, plan in zip(jobs, plans, strict=True):
            has_weights = job.resuming and job.path and checkpoints.listing(job.path, checkpoints.LATEST)
            inherit = not (has_weights or placement.process)
            runners.append(
                stack.enter_context(contextlib.closing(make_runner(plan, placement, inherit, len(jobs) > 1)))
            )
        if placement.process:
            return [_follow(runners[0], jobs[0].path or Path(), stop)]
        trainings = [
            stack.enter_context(_opened(*parts, options, len(jobs))) for parts in zip(jobs, plans, runners, strict=True)
        ]
        options.say(_opening_line(trainings))
        runtime.notice_unused_gpu()
        if plans[0].config.evaluation.episodes and not source.repeatable:
            options.say("This env cannot be copied, so there is no evaluation. A class or a factory of envs can be.")
        _share_state(runners[0])
        with contextlib.ExitStack() as running:
            for training in trainings:
                running.enter_context(training.running(stop))
                if options.wandb:
                    tracker = tracked(options.wandb, training.path, to_data(training.config))
                    training.listeners.append(running.enter_context(tracker))
            _drive(trainings, options, stop)
        _order(runners[0], stop, None)

    for training in trainings:
        options.say(_closing_lines(training, is_last=training is trainings[-1]))
    if not all(training.reason for training in trainings):
        raise stop.exception()
    return [
        Run(
            each.path,
            TrainedPolicy(each.runner.policy),
            folder.read_metrics(each.path),
            str(each.reason),
            _missed(each),
        )
        for each in trainings
    ]


def create_run(job: Job, source: EnvSource, fill: Callable[[Any], Any]) -> None:
    """Writes a run that has taken no steps, whose learner is what `fill` makes of a new one."""
    with (
        make_plan(job.config, source, ONE_DEVICE) as plan,
        contextlib.closing(make_runner(plan, ONE_DEVICE, inherit=False)) as runner,
    ):
        runner.state = runner.state._replace(learner=fill(runner.state.learner))
        with _opened(job, plan, runner, Options(), 1) as training, training.running(StopRequest()):
            training.keep_untrained()


@contextlib.contextmanager
def _opened(job: Job, plan: Plan, runner: Runner, options: Options, peers: int) -> Iterator[Training]:
    """The first thing written for a run. A full disk or a folder that cannot be written is the user's to fix."""
    path = job.path or Path("runs")
    try:
        path = job.path or folder.new_folder(plan.source.name, plan.config.algo)
        path.mkdir(parents=True, exist_ok=True)
        with folder.locked(path):
            donor, at_steps, free_keys = options.adoption or (None, 0, ())
            training = Training(dataclasses.replace(plan, free_keys=free_keys), path, runner, options.began, peers)
            if job.resuming:
                training.resume(options.force)
            else:
                folder.require_unused(path)  # another process may have used it since the first look
            if donor and runner.env_steps == at_steps:
                learner = from_named(runner.state.learner, checkpoints.Checkpoint.open(donor).arrays("learner"))
                runner.state = runner.state._replace(learner=learner)
            folder.write_config(path, to_data(plan.config))
            yield training
    except OSError as error:
        named = Path(error.filename or "?")
        in_folder = named.is_relative_to(path) or path.is_relative_to(named)
        if not (in_folder or error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)):
            raise
        resumable = f"Earlier checkpoints are safe: fix that, then run `canter resume {path}`."
        raise CanterError(
            f"Cannot write in {path}: {error.strerror}. {resumable if folder.is_run(path) else 'Choose another --out.'}"
        ) from error


def _drive(trainings: Sequence[Training], options: Options, stop: StopRequest) -> None:
    members = [training.runner for training in trainings if isinstance(training.runner, Member)]
    first = trainings[0]
    with contextlib.ExitStack() as stack:
        population = Population(members, first.plan.resources.threads) if members else None
        if population:
            stack.callback(population.close)
        display = progress.display(first.runner.env_steps, first.schedule.end)
        show = None if options.quiet else stack.enter_context(display)
        while not stop.signal and (live := [training for training in trainings if not training.reason]):
            if population:
                pairs = zip(members, trainings, strict=True)
                population.advance({member: each.progress for member, each in pairs if not each.reason})
            else:
                _order(first.runner, stop, first.progress)
                first.runner.advance(first.progress)
            rows = [training.tend(options.callbacks) for training in live]
            if show and rows[0]:
                show(rows[0])


def _share_state(runner: Runner) -> None:
    """Only the first process reads the run folder, so the hosts need no common file system."""
    placement, state = runner.placement, runner.state
    if placement.processes > 1:
        runner.iteration, runner.env_steps = map(int, placement.exchange(runner.iteration, runner.env_steps)[0])
        replay = placement.broadcast(state.replay) if runner.iteration else state.replay  # a new one is empty anyway
        runner.state = State(placement.broadcast(state.learner), replay)
        runner.restart_episodes()


def _order(runner: Runner, stop: StopRequest, progress: float | None) -> float | None:
    """Tells every process the first one's `progress`, where None means to stop, and spreads any signal."""
    if runner.placement.processes == 1:
        return progress
    numbers = runner.placement.exchange(stop.signal or 0, -1 if progress is None else progress)
    if numbers[:, 0].any():
        stop.signal = signal.Signals(int(numbers[:, 0].max()))
    return None if numbers[0, 1] < 0 else float(numbers[0, 1])


def _follow(runner: Runner, path: Path, stop: StopRequest) -> Run:
    """The life of every process but the first: it steps when told to, and writes nothing."""
    _share_state(runner)
    while (progress := _order(runner, stop, None)) is not None:
        runner.advance(progress)
    if stop.signal:
        raise stop.exception()
    return Run(path, TrainedPolicy(runner.policy), [], "steps", False)


def _missed(training: Training) -> bool:
    return training.config.stop_at_return is not None and training.reason != "stop_at_return"


def _opening_line(trainings: Sequence[Training]) -> str:
    first, config = trainings[0], trainings[0].config
    verb = f"Resuming at {first.runner.env_steps:,} of" if first.runner.env_steps else "Training for"
    preset = f", preset {config.preset}" if config.preset else ""
    where = f"in {first.path}" if len(trainings) == 1 else f"{len(trainings)} seeds in {first.path.parent}"
    envs = f"{config.num_envs:,} envs on {config.sim}"
    return f"{verb} {config.steps:,} steps: {first.plan.source.name} with {config.algo}{preset}, {envs}, {where}"


def _closing_lines(training: Training, is_last: bool) -> str:
    config, steps, score = training.config, training.runner.env_steps, training.runner.window.mean(RETURN)
    target = shlex.quote(str(training.path))
    for flag, reference in (("--env", config.env), ("--network", config.agent["network"]["custom"])):
        if reference and (":" in reference or reference == PYTHON_OBJECT):
            target += f" {flag} {'file.py:Name' if reference == PYTHON_OBJECT else shlex.quote(reference)}"
    if not training.reason:
        return f"Saved at {steps:,} steps. To go on: canter resume {target}"
    outcome = progress.describe_return(score)
    lines = [f"Finished {steps:,} steps in {training.seconds:,.1f} s, {outcome}. The run is in {training.path}"]
    if _missed(training):
        lines.append(f"It did not reach a return of {config.stop_at_return} over a full window of episodes.")
    return "\n".join(lines + [f"Next: canter eval {target}"] * is_last)
