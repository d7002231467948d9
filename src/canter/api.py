"""The commands as functions."""

import contextlib
import dataclasses
import functools
import os
import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from canter import request
from canter.core.errors import CanterError
from canter.core.machine import usable_cores
from canter.core.settings import Count, Natural, Steps, build, convert, to_data
from canter.envs.source import EnvSource, Resources, find_env, stored_env
from canter.experiment import checkpoints, evaluation, files, folder, progress, runtime
from canter.experiment.config import Config
from canter.experiment.plan import make_plan
from canter.experiment.policy import TrainedPolicy, load_policy
from canter.experiment.signals import deferred_signals
from canter.experiment.training import Callback, Training
from canter.runners.host import HostRunner

PathLike = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class Run:
    """A run that has ended."""

    path: Path
    policy: TrainedPolicy = dataclasses.field(repr=False)
    """The latest policy."""
    reason: str
    """What ended it: `steps`, `stop_at_return`, `max_seconds` or `callback`."""
    missed_return: bool
    """Whether it ended short of a `stop_at_return`."""
    metrics: list[dict[str, Any]] = dataclasses.field(repr=False)
    """The rows of `metrics.jsonl`."""


def train(
    env: Any,
    algo: str | None = None,
    *,
    steps: float | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    num_envs: int | None = None,
    agent: Mapping[str, Any] | None = None,
    network: Any = None,
    set: Mapping[str, Any] | Sequence[str] = (),
    resume_if_exists: bool = False,
    force: bool = False,
    callbacks: Sequence[Callback] = (),
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Trains a policy, and keeps the run in a folder.

    Args:
        env: An id, a config file, `file.py:Name`, a class, a factory, a `VectorEnv` or a `MujocoTask`.
        algo: The algorithm. By default the preset's, or else ppo.
        steps: The env steps to train for. By default the preset or the algorithm decides.
        seed: The seed of all randomness; 0 by default.
        out: The run folder. By default a new dated one under `runs/`.
        num_envs: How many envs are stepped together.
        agent: The algorithm's settings.
        network: Your own Equinox encoder, as a class or `file.py:Name`.
        set: Any settings by their dotted keys, as a mapping or as `KEY=VALUE` strings.
        resume_if_exists: Go on with the run in `out`, if there is one.
        force: Resume even though the settings or the env have changed.
        callbacks: Functions of each row of metrics and the current policy. One that returns False ends the run.
        quiet: Print no progress.
        **settings: Any other key of the config, such as `stop_at_return` or `env_kwargs`.
    """
    began = time.perf_counter()
    runtime.configure_jax()
    given = {"algo": algo, "steps": steps, "seed": seed, "out": out, "num_envs": num_envs, "agent": agent, **settings}
    wanted = request.gather(env, given, set, network)
    if resume_if_exists and wanted.out is None:
        raise CanterError("--resume-if-exists needs --out, to know which run to look for.")
    resuming = resume_if_exists and wanted.out is not None and folder.is_run(wanted.out)
    if wanted.out is not None and not resuming:
        folder.require_unused(wanted.out)
    config, source = request.resolve(
        wanted, files.read_yaml(wanted.out / folder.CONFIG) if resuming and wanted.out else None
    )
    return _execute(
        config, source, wanted.out, resuming=resuming, force=force, callbacks=callbacks, quiet=quiet, began=began
    )


def resume(
    run: PathLike,
    *,
    steps: float | None = None,
    stop_at_return: float | None = None,
    max_seconds: float | None = None,
    env: Any = None,
    network: Any = None,
    set: Mapping[str, Any] | Sequence[str] = (),
    force: bool = False,
    callbacks: Sequence[Callback] = (),
    quiet: bool = False,
) -> Run:
    """Goes on with a run from its latest checkpoint.

    Args:
        run: The run folder.
        steps: The new total. Schedules go on from where they are.
        stop_at_return: A new return to stop at.
        max_seconds: A new limit on the run's total time.
        env: The run's env again, if it is your own code.
        network: The run's network again, if it is your own code.
        set: Settings to change, by their dotted keys. Most also need `force`.
        force: Go on even though the settings or the env have changed.
        callbacks: As for `train`.
        quiet: Print no progress.
    """
    began, path = time.perf_counter(), Path(run).expanduser()
    runtime.configure_jax()
    folder.require_run(path)
    config, source = request.recall(
        path, {"steps": steps, "stop_at_return": stop_at_return, "max_seconds": max_seconds}, set, env, network
    )
    return _execute(config, source, path, resuming=True, force=force, callbacks=callbacks, quiet=quiet, began=began)


def _execute(
    config: Config,
    source: EnvSource,
    path: Path | None,
    *,
    resuming: bool,
    force: bool,
    callbacks: Sequence[Callback],
    quiet: bool,
    began: float,
) -> Run:
    say = (lambda _: None) if quiet else functools.partial(print, flush=True)
    callbacks = [callbacks] if callable(callbacks) else callbacks
    with contextlib.ExitStack() as stack:
        stop = stack.enter_context(deferred_signals())
        stack.enter_context(runtime.training_context(config.debug))
        plan = stack.enter_context(make_plan(config, source))
        config = plan.config
        state = plan.initial_state(inherit=not (resuming and path and checkpoints.listing(path, checkpoints.LATEST)))
        runner = stack.enter_context(
            contextlib.closing(HostRunner(plan.env, plan.agent, state, config.seed, config.overlap))
        )
        del state
        runner.restart_episodes()

        with _explained(path or Path("runs")):
            path = path or folder.new_folder(source.name, config.algo)
            path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(folder.locked(path))
            training = Training(plan, path, runner, began)
            if resuming:
                training.resume(force)
            else:
                folder.require_unused(path)  # another process may have used it since the first look
            folder.write_config(path, to_data(config))
            preset = f", preset {config.preset}" if config.preset else ""
            verb = f"Resuming at {runner.env_steps:,} of" if resuming else "Training for"
            say(
                f"{verb} {config.steps:,} steps: {source.name} with {config.algo}{preset}, {config.num_envs:,} envs on {config.sim}, in {path}"
            )
            runtime.notice_unused_gpu()
            if config.evaluation.episodes and not source.repeatable:
                say(
                    "An env that is already built cannot be copied, so there is no evaluation. Pass a class or a factory to get it."
                )
            with (
                contextlib.nullcontext(lambda _: None)
                if quiet
                else progress.display(runner.env_steps, training.schedule.end) as show
            ):
                reason = training.run(callbacks, show, stop)

    code = f" --env {shlex.quote(config.env)}" if ":" in config.env else ""
    if reason is None:
        say(f"Saved at {runner.env_steps:,} steps. To go on: canter resume {shlex.quote(str(path))}{code}")
        raise stop.exception()
    missed = config.stop_at_return is not None and reason != "stop_at_return"
    run = Run(path, TrainedPolicy(runner.policy), reason, missed, folder.read_metrics(path))
    say(progress.closing_line(runner.env_steps, training.seconds, runner.window.mean("episode_return"), path))
    if run.missed_return:
        say(f"It did not reach a return of {config.stop_at_return:g} over a full window of episodes.")
    say(
        f"Next: canter eval {shlex.quote(str(path))}{code or (' --env file.py:Name' if config.env.startswith('<') else '')}"
    )
    return run


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    """A full disk or a folder that cannot be written is the user's to fix."""
    try:
        yield
    except OSError as error:
        if error.errno not in files.WRITE_ERRORS or hasattr(error, "__notes__"):  # an env's own errors carry a note
            raise
        cure = (
            f"Earlier checkpoints are safe: make room, then run `canter resume {path}`."
            if folder.is_run(path)
            else "Choose another --out."
        )
        raise CanterError(f"Cannot write in {path}: {error.strerror}. {cure}") from error


def load(run: PathLike, which: str | int = "latest", *, network: Any = None) -> TrainedPolicy:
    """The policy of a run or of one checkpoint. It needs no env, and runs no code that the folder names.

    Args:
        run: The run folder, or a folder in its `checkpoints/`.
        which: `latest`, `best`, or the env steps of a milestone.
        network: The run's network again, if it is your own code.
    """
    runtime.configure_jax()
    return TrainedPolicy(load_policy(Path(run).expanduser(), _which(which), network)[0])


def _which(which: str | float) -> str | int:
    return which if isinstance(which, str) and not which[:1].isdigit() else convert(Steps, which, "which")  # type: ignore[no-any-return]


def evaluate(
    run: PathLike,
    *,
    episodes: int = 10,
    which: str | int = "latest",
    seed: int = 0,
    stochastic: bool = False,
    max_steps: int | None = None,
    env: Any = None,
    sim: str | None = None,
    network: Any = None,
) -> dict[str, float]:
    """Plays episodes with a run's policy. Returns `mean_return`, `std_return`, `episodes`, `mean_length` and `cut_off`.

    Args:
        run: The run folder, or a folder in its `checkpoints/`.
        episodes: How many episodes to play.
        which: `latest`, `best`, or the env steps of a milestone.
        seed: The seed of the episodes.
        stochastic: Sample actions, as in training.
        max_steps: Where an episode is cut off. By default at the env's time limit, or else after 10,000 steps.
        env: The run's env again if it is your own code, or another with the same spaces.
        sim: Another simulator, such as `gymnasium`.
        network: The run's network again, if it is your own code.
    """
    runtime.configure_jax()
    episodes, seed, max_steps = (
        convert(Count, episodes, "episodes"),
        convert(Natural, seed, "seed"),
        convert(Count | None, max_steps, "max_steps"),
    )
    policy, checkpoint = load_policy(Path(run).expanduser(), _which(which), network)
    config = build(Config, checkpoint.record["config"])
    own_env = env is None or env == config.env
    source = find_env(
        stored_env(config.env) if env is None else env,
        request.stored_kwargs(config.env_kwargs, env),
        sim or (config.sim if own_env else None),
    )
    resources = Resources(usable_cores(), config.env_timeout)
    with contextlib.closing(source.make(min(episodes, evaluation.MOST_ENVS), resources)) as batch:
        mode: Any = "sample" if stochastic else "deterministic"
        return evaluation.Evaluator(batch, policy, seed, max_steps or config.evaluation.max_steps, mode)(
            policy, episodes
        ).summary()
