"""Each command's arguments and their help. It loads nothing heavy, so that `--help` answers at once."""

from typing import NamedTuple

from canter.core.documentation import field_docs
from canter.experiment.config import Config

SWITCHES = ("debug", "resume_if_exists", "force", "quiet", "json", "stochastic", "train", "play", "track")
SHORT = {
    **{name: (f"-{name[0]}",) for name in ("file", "train", "play", "checkpoint", "sigma")},
    "num_actors": ("--num_actors", "-na"),
}
"""The other spellings of `canter rl-games`."""

_HELP = field_docs(Config) | {
    "out": "The run folder. By default a new dated one under runs/.",
    "network": "Your own Equinox encoder, as file.py:Name or package.module:Name.",
    "env": "The run's env again, if it is your own code.",
    "set": "Any setting, such as agent.gamma=0.995 or env_kwargs.NAME=VALUE. docs/config.md lists them.",
    "resume_if_exists": "Go on with the run in --out, if there is one.",
    "force": "Resume even though the settings or the env have changed.",
    "seeds": "Train this many independent runs, from --seed on, each in a folder under --out.",
    "devices": "Spread the run over this many of this machine's devices.",
    "coordinator": "To spread the run over several processes, the host:port of the first.",
    "processes": "How many such processes there are.",
    "process_id": "Which one this is, from 0.",
    "wandb": "Also log to this project of Weights & Biases, as PROJECT or ENTITY/PROJECT.",
    "quiet": "Print no progress.",
    "json": "Print the result as JSON.",
    "which": "latest (the default), best, or the env steps of a milestone.",
    "stochastic": "Sample actions, as in training. Against an --opponent, both players do.",
    "opponent": "In a two-player game, the run to play against, from both seats. By default a random player.",
    "max_steps": "Where an episode is cut off. By default at the env's time limit, or else after 10,000 steps.",
}


class Command(NamedTuple):
    purpose: str
    targets: dict[str, str]
    flags: dict[str, str]


def _flags(*shared: str, **own: str) -> dict[str, str]:
    return own | {name: _HELP[name] for name in shared}


_ENV = {"ENV": "An id such as HalfCheetah-v5, a YAML file of Canter or rl_games, file.py:Name or package.module:Name."}
_RUN = {"RUN": "A run folder."}
_INSTEAD = "The env, in place of the one that the file names."
_LIMITS = ("steps", "stop_at_return", "max_seconds")
_SETTINGS = (
    "algo",
    "preset",
    *_LIMITS,
    "seed",
    "num_envs",
    "sim",
    "init_from",
    "init_std",
    "threads",
    "out",
    "network",
)
_RUNNING = ("set", "force", "quiet", "wandb", "devices", "coordinator", "processes", "process_id")
_PLAYING = ("which", "seed", "stochastic", "opponent", "max_steps", "env", "network", "json")

COMMANDS = {
    "train": Command(
        "Train a policy.", _ENV, _flags(*_SETTINGS, "resume_if_exists", "debug", "seeds", *_RUNNING, env=_INSTEAD)
    ),
    "resume": Command(
        "Go on with a run; --steps is the new total.", _RUN, _flags(*_LIMITS, "env", "network", *_RUNNING)
    ),
    "eval": Command(
        "Score a run's policy.", _RUN, _flags(*_PLAYING, "sim", episodes="How many to play; 10 by default.")
    ),
    "play": Command(
        "Watch a run's policy, or record it.",
        _RUN,
        _flags(
            *_PLAYING, video="Record to this .mp4 or .gif, with no window.", episodes="How many to play; 1 by default."
        ),
    ),
    "export": Command(
        "Write a run's policy as ONNX.",
        _RUN | {"FILE": "The .onnx file to write."},
        _flags("which", "env", "network", agent="For a team, whose policy to export."),
    ),
    "report": Command(
        "Compare runs.",
        {"RUNS": "Run folders, or folders with runs in them."},
        _flags(out="The .html, .png, .svg, .pdf or .csv file to write; report.html by default."),
    ),
    "sweep": Command(
        "Train many runs: a grid, a search or a population.",
        {"FILE": "A YAML file with `base`, and `grid`, `search` or `population`."},
        _flags(
            "quiet",
            out="The folder of the runs; by default runs/ and the file's name. Giving it again goes on with them.",
            parallel="The most jobs at once. By default as many as the cores hold.",
            engine="local (the default), ray or slurm.",
            address="With ray, the cluster's host:port. By default an instance is started on loopback.",
        ),
    ),
    "check": Command(
        "Validate an env or a config without training.", _ENV, _flags(*_SETTINGS, "set", "json", env=_INSTEAD)
    ),
    "list": Command("Show the algorithms, presets and simulators.", {}, _flags("json")),
    "convert": Command(
        "Print the Canter config for a file of rl_games, or import its checkpoint.",
        {"FILE": "A YAML file of rl_games."},
        _flags(
            "num_envs", env=_INSTEAD, checkpoint="A PPO .pth file to import.", out="The run folder to import it into."
        ),
    ),
    "rl-games": Command(
        "Train or play with the flags of rl_games' runner.py.",
        {},
        _flags(
            file="A YAML file of rl_games.",
            train="Train, which is also the default.",
            play="Play, with the file's player settings.",
            checkpoint="A .pth file or a run folder, to start from or to play.",
            seed="If above 0, the seed in place of the file's.",
            num_actors="If above 0, the number of envs in place of the file's.",
            sigma="Start training from this log std.",
            track="Log to Weights & Biases.",
            wandb_project_name="The project there.",
            wandb_entity="The team there.",
            env=_INSTEAD,
        ),
    ),
}
