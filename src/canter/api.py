"""The commands as functions."""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import jax

from canter import request
from canter.core.agent import Mode, Policy
from canter.core.errors import CanterError
from canter.core.extras import require
from canter.core.machine import usable_cores
from canter.core.settings import Between, Count, Natural, Steps, build, convert
from canter.core.types import HostEnv
from canter.envs.batches import Resources
from canter.envs.lookup import find_env, stored_env
from canter.envs.opponents import Opponent
from canter.experiment import evaluation, folder, runtime
from canter.experiment.config import Config
from canter.experiment.launch import Job, Options, Run, launch
from canter.experiment.loading import load_policy
from canter.experiment.policy import TrainedPolicy
from canter.experiment.training import Callback
from canter.runners.placement import Placement, join_cluster
from canter.seeds import MOST_SEEDS, train_seeds

PathLike = str | os.PathLike[str]


def train(
    target: Any = None,
    /,
    algo: str | None = None,
    *,
    env: Any = None,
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
    wandb: str | None = None,
    seeds: int | None = None,
    devices: int | None = None,
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
    **settings: Any,
) -> Any:
    """Trains a policy in a run folder. Returns the `Run`, or with `seeds` a list of them.

    Args:
        target: The env, or a config file of Canter or of rl_games.
        env: An id, `file.py:Name`, a class, a factory, a `VectorEnv`, a `MujocoTask` or a `JaxEnv`. Beside a config
            file, it replaces the file's own.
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
        wandb: Also log to this project of Weights & Biases, as `PROJECT` or `ENTITY/PROJECT`.
        seeds: Train this many independent runs, from `seed` on, each in a folder under `out`.
        devices: Spread the run over this many of this machine's devices.
        coordinator: To spread the run over several processes, the `host:port` of the first.
        processes: How many such processes there are.
        process_id: Which one this is, from 0.
        **settings: Any other key of the config, such as `stop_at_return` or `env_kwargs`.
    """
    options = _options(force, callbacks, quiet, wandb, devices, coordinator, processes, process_id)
    given = {"algo": algo, "steps": steps, "seed": seed, "out": out, "num_envs": num_envs, "agent": agent, **settings}
    wanted = request.gather(target, given | {"env": env}, set, network)
    if resume_if_exists and wanted.out is None:
        raise CanterError("--resume-if-exists needs --out, to know which run to look for.")
    if seeds is not None:
        count = convert(Annotated[int, Between(1, MOST_SEEDS)], seeds, "seeds")
        return train_seeds(wanted, count, resume_if_exists, options)
    follows = options.placement.process > 0  # only the first process looks at the folder
    job = Job(request.resolve(wanted), wanted.out, False) if follows else request.job(wanted, resume_if_exists)
    return launch([job], request.source_of(wanted, job.config), options)[0]


def _options(
    force: bool,
    callbacks: Any,
    quiet: bool,
    wandb: Any,
    devices: Any,
    coordinator: Any,
    processes: Any,
    process_id: Any,
) -> Options:
    """Where a run trains and logs is never stored in it, so a run folder cannot make anyone connect anywhere."""
    began = time.perf_counter()
    if wandb is not None:
        require("wandb", "wandb", "--wandb")
    runtime.configure_jax()
    if (coordinator, processes, process_id) != (None, None, None):
        if None in (coordinator, processes, process_id):
            raise CanterError("--coordinator, --processes and --process-id go together.")
        join_cluster(coordinator, convert(Count, processes, "processes"), convert(Natural, process_id, "process_id"))
    placement = Placement.create(convert(Count | None, devices, "devices"))
    return Options(
        force,
        [callbacks] if callable(callbacks) else callbacks,
        quiet,
        placement,
        began,
        convert(str | None, wandb, "wandb"),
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
    wandb: str | None = None,
    devices: int | None = None,
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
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

    The other arguments are those of `train`.
    """
    options = _options(force, callbacks, quiet, wandb, devices, coordinator, processes, process_id)
    path = Path(run).expanduser()
    folder.require_run(path)
    limits = {"steps": steps, "stop_at_return": stop_at_return, "max_seconds": max_seconds}
    config, source = request.recall(path, limits, set, env, network)
    return launch([Job(config, path, True)], source, options)[0]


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
    return which if isinstance(which, str) and not which[:1].isdigit() else convert(Steps, which, "which")


def evaluate(
    run: PathLike,
    *,
    episodes: int = 10,
    which: str | int = "latest",
    seed: int = 0,
    stochastic: bool | None = None,
    opponent: PathLike | None = None,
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
        stochastic: Sample actions, as in training. By default only against an `opponent`, as two players who never
            vary would repeat one game.
        opponent: In a two-player game, the run to play against, from both seats. By default a random player. The
            result then also has the rates of wins, draws and losses.
        max_steps: Where an episode is cut off. By default at the env's time limit, or else after 10,000 steps.
        env: The run's env again if it is your own code, or another with the same spaces.
        sim: Another simulator, such as `gymnasium`.
        network: The run's network again, if it is your own code.
    """
    episodes = convert(Count, episodes, "episodes")
    options = {"which": which, "stochastic": stochastic, "opponent": opponent, "env": env, "network": network}
    with staged(run, min(episodes, evaluation.MOST_ENVS), seed, max_steps, sim=sim, **options) as setting:
        return setting.score(episodes)


class Stage(NamedTuple):
    """A policy, and envs that are ready for it."""

    env: HostEnv
    policy: Policy
    seed: int
    max_steps: int | None
    mode: Mode

    def score(self, episodes: int) -> dict[str, float]:
        return evaluation.Evaluator(*self)(self.policy, episodes).summary()


@contextlib.contextmanager
def staged(
    run: PathLike,
    count: int,
    seed: int,
    max_steps: int | None,
    *,
    which: Any,
    stochastic: Any,
    opponent: Any,
    env: Any,
    network: Any,
    sim: str | None = None,
    draws: bool = False,
) -> Iterator[Stage]:
    """`count` envs for a run's policy, from the arguments of `evaluate`."""
    runtime.configure_jax()
    seed, max_steps = convert(Natural, seed, "seed"), convert(Count | None, max_steps, "max_steps")
    policy, checkpoint = load_policy(Path(run).expanduser(), _which(which), network)
    config = build(Config, checkpoint.record["config"])
    sim = sim or (config.sim if env is None or env == config.env else None)
    kwargs, env = request.stored_kwargs(config.env_kwargs, env), stored_env(config.env) if env is None else env
    source = find_env(env, kwargs, "serial" if draws and sim == "workers" else sim, config.self_play.enabled, draws)
    mode: Mode = "sample" if stochastic or (stochastic is None and opponent) else "deterministic"
    with contextlib.closing(source.make(count, Resources(usable_cores(), config.env_timeout))) as batch:
        if opponent is not None:
            if not batch.has_opponent:
                raise CanterError(f"--opponent is for runs trained by self-play, and {run} was not.")
            rival = load_policy(Path(opponent).expanduser(), "latest", network)[0]
            evaluation.require_same_spaces(rival.spec, batch.spec)
            batch.opponent = Opponent(jax.device_put(rival), mode)
        yield Stage(batch, policy, seed, max_steps or config.evaluation.max_steps, mode)
