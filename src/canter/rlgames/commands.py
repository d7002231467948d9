"""`canter convert` and `canter rl-games`."""

import contextlib
import math
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from canter import api, request
from canter.core import settings
from canter.core.errors import CanterError
from canter.core.references import reference_to
from canter.core.settings import Count, build, flatten, merge, to_data
from canter.experiment import files, runtime
from canter.experiment.config import Config
from canter.experiment.launch import create_run
from canter.experiment.loading import build_agent
from canter.outputs.play import play as show
from canter.rlgames import weights
from canter.rlgames.translation import Translation, translate

PathLike = str | os.PathLike[str]


def _read(file: PathLike, env: Any, num_envs: Any) -> Translation:
    if "params" not in (data := files.read_yaml(path := Path(file).expanduser())):
        raise CanterError(f"{path} is not a file of rl_games: it has no `params`.")
    return translate(merge({}, data), path, {"env": env, "num_envs": num_envs})


def convert(
    file: PathLike,
    *,
    env: Any = None,
    num_envs: int | None = None,
    checkpoint: PathLike | None = None,
    out: PathLike | None = None,
) -> str:
    """The Canter config that is equivalent to a file of rl_games, as YAML with only what differs from the defaults.

    Args:
        file: rl_games' YAML file.
        env: The env, where the file names one that only its own project registers.
        num_envs: The number of envs, in place of the file's.
        checkpoint: A PPO checkpoint trained with that file, whose weights and normalisers to import.
        out: The run folder to import them into.
    """
    if (checkpoint is None) != (out is None):
        raise CanterError("--checkpoint and --out go together. To keep the config, redirect it into a file.")
    translation = _read(file, env, num_envs)
    own = translation.settings | {"env": reference_to(env) if callable(env) else translation.settings["env"] or ""}
    agent = build_agent(own["algo"], build(Config, own).agent)
    defaults = flatten(to_data(Config()) | {"agent": to_data(type(agent)())})
    changed = {key: value for key, value in flatten(own).items() if key not in defaults or value != defaults[key]}
    config = merge({"env": own["env"], "algo": own["algo"], "preset": "none"}, changed)
    if checkpoint is not None:
        runtime.configure_jax()
        arrays = weights.read_checkpoint(Path(checkpoint).expanduser())
        wanted = request.gather(translation.path, {"env": env, "num_envs": num_envs, "out": out}, (), None)
        job = request.job(wanted, resume_if_exists=False)
        create_run(job, request.source_of(wanted, job.config), lambda learner: weights.fill(learner, *arrays))
    remarks = translation.remarks().splitlines() + ["Name the env below, or pass it with --env."] * (not own["env"])
    return "".join(f"# {line}\n" for line in remarks) + files.format_yaml(config)


@contextlib.contextmanager
def _as_run(file: PathLike, checkpoint: PathLike | None, env: Any, num_envs: int | None) -> Iterator[Any]:
    if checkpoint is None or Path(checkpoint).expanduser().is_dir():
        yield checkpoint
        return
    with tempfile.TemporaryDirectory(prefix="canter-") as folder:
        convert(file, env=env, num_envs=num_envs, checkpoint=checkpoint, out=folder)
        yield folder


def rl_games(
    *,
    file: PathLike | None = None,
    train: bool = False,
    play: bool = False,
    checkpoint: PathLike | None = None,
    seed: int = 0,
    num_actors: int = 0,
    sigma: float | None = None,
    track: bool = False,
    wandb_project_name: str = "rl_games",
    wandb_entity: str | None = None,
    env: Any = None,
) -> Any:
    """Trains or plays as rl_games' `runner.py` does. Returns the `Run`, or what `canter.eval` does.

    Args:
        file: rl_games' YAML file.
        train: Train, which is also the default.
        play: Play, with the file's `player` settings.
        checkpoint: rl_games' checkpoint or Canter's run folder, to start from or to play.
        seed: If above 0, the seed in place of the file's.
        num_actors: If above 0, the number of envs in place of the file's.
        sigma: Start training from this log std.
        track: Log to Weights & Biases.
        wandb_project_name: The project there.
        wandb_entity: The team there.
        env: The env, where the file names one that only its own project registers.
    """
    if file is None:
        raise CanterError("Say which of rl_games' files to run, with --file.")
    own_seed, num_envs = (
        max(settings.convert(int, n, key), 0) or None for key, n in (("seed", seed), ("num_actors", num_actors))
    )
    config = _read(file, env, num_envs).params["config"]
    std = None if sigma is None else math.exp(settings.convert(float, sigma, "sigma"))
    if play and not train and checkpoint is None:
        raise CanterError("--play needs --checkpoint: a checkpoint of rl_games, or a run folder.")
    with _as_run(file, checkpoint, env, num_envs) as run:
        if play and not train:
            player = config["player"]
            options = {"episodes": player.get("games_num", Count, 10), "seed": own_seed or 0, "env": env}
            options["stochastic"] = not player.get("deterministic", bool, player.get("determenistic", bool, True))
            return (show if player.get("render", bool, False) else api.evaluate)(run, **options)
        name = config.get("full_experiment_name", str, None)
        project = "/".join(filter(None, [wandb_entity, wandb_project_name])) if track else None
        given = {
            "seed": own_seed,
            "num_envs": num_envs,
            "env": env,
            "init_from": run,
            "init_std" if run else "agent.initial_std": std,
            "out": name and Path(config.get("train_dir", str, "runs"), name),
        }
        return api.train(
            Path(file), wandb=project, set={key: value for key, value in given.items() if value is not None}
        )
