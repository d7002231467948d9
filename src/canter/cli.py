"""The `canter` command. Each flag is handed, as text, to the function's keyword of the same name."""

import argparse
import json
import os
import re
import signal
import sys
from collections.abc import Sequence
from typing import Any

import canter
from canter.core.documentation import field_docs
from canter.core.errors import CanterError, suggestion
from canter.experiment.config import Config

MISTAKE, MISSED_RETURN = 2, 3

_LIMITS = ("steps", "stop_at_return", "max_seconds")
_TRAIN_FLAGS = ("algo", "preset", *_LIMITS, "seed", "num_envs", "sim", "init_from", "init_std", "threads")
_SPREAD = ("devices", "coordinator", "processes", "process_id")
_SWITCHES = ("debug", "resume_if_exists", "force", "quiet", "json", "stochastic")
_HELP = {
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
    "quiet": "Print no progress.",
    "json": "Print the result as JSON.",
    "episodes": "How many episodes to play; 10 by default.",
    "which": "latest (the default), best, or the env steps of a milestone.",
    "stochastic": "Sample actions, as in training.",
    "max_steps": "Where an episode is cut off. By default at the env's time limit, or else after 10,000 steps.",
}
_ENV = "ENV", "An id such as HalfCheetah-v5, a YAML config, file.py:Name or package.module:Name."
_RUN = "RUN", "A run folder."
_COMMANDS: dict[str, tuple[str, tuple[str, str] | None, tuple[str, ...]]] = {
    "train": (
        "Train a policy.",
        _ENV,
        (*_TRAIN_FLAGS, "out", "network", "set", "resume_if_exists", "force", "debug", "quiet", "seeds", *_SPREAD),
    ),
    "resume": (
        "Go on with a run; --steps is the new total.",
        _RUN,
        (*_LIMITS, "env", "network", "set", "force", "quiet", *_SPREAD),
    ),
    "eval": (
        "Score a run's policy.",
        _RUN,
        ("episodes", "which", "seed", "stochastic", "max_steps", "env", "sim", "network", "json"),
    ),
    "check": ("Validate an env or a config without training.", _ENV, (*_TRAIN_FLAGS, "out", "network", "set", "json")),
    "list": ("Show the algorithms, presets and simulators.", None, ("json",)),
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options, allow_abbrev=False, argument_default=argparse.SUPPRESS)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # also -2e2 and -1_000

    def error(self, message: str) -> Any:
        raise CanterError(f"{message}. See `{self.prog} --help`.")


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _parse(arguments: Sequence[str] | None) -> dict[str, Any]:
    parser = _Parser(prog="canter", description="Train reinforcement-learning policies, quickly.")
    parser.add_argument("--version", action="version", version=f"canter {canter.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    texts = field_docs(Config) | _HELP
    for name, (purpose, target, flags) in _COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose)
        if target:
            command.add_argument("target", metavar=target[0], help=target[1])
        for flag in flags:
            options: dict[str, Any] = {"action": "store_true"} if flag in _SWITCHES else {}
            if flag == "set":
                options = {"action": "append", "metavar": "KEY=VALUE"}
            command.add_argument(_flag(flag), help=texts[flag].replace("`", ""), **options)
    known, rest = parser.parse_known_args(arguments)
    for word in rest:
        if word.startswith("-") or "=" not in word or "set" not in known:
            own = map(_flag, _COMMANDS[known.command][2])
            hint = suggestion(word.partition("=")[0], own) if word.startswith("-") else ""
            raise CanterError(f"Unknown argument '{word}'. {hint or f'See `canter {known.command} --help`.'}")
        known.set.append(word)  # several assignments may follow one --set
    return vars(known)


def _show(command: str, result: Any) -> None:
    if command == "eval":
        print(
            f"Return {result['mean_return']:,.1f} +/- {result['std_return']:,.1f} over {result['episodes']:,} "
            f"episodes of {result['mean_length']:,.0f} steps on average."
        )
        if result["cut_off"]:
            print(f"{result['cut_off']:,} of them were cut off before their end; --max-steps sets where.")
    elif command == "check":
        config = result["config"]
        print(
            f"{config['env']} would train with {config['algo']} for {config['steps']:,} steps (preset: "
            f"{config['preset'] or 'none'})."
        )
        for side in ("observation", "action"):
            print(
                f"  {side}: "
                + ", ".join(f"{name}: {kind}" if name != "obs" else kind for name, kind in result[side].items())
            )
        print(f"  time limit: {result['time_limit'] or 'none'}")
        print(
            f"  simulator: {config['sim']}, {config['num_envs']:,} envs, about {result['steps_per_second']:,.0f} "
            "steps/s"
        )
    else:
        print("Algorithms\n  " + ", ".join(result["algorithms"]) + "\n\nPresets (the first algorithm is the default)")
        print(
            "\n".join(f"  {name:<28}{', '.join(algorithms)}" for name, algorithms in result["presets"].items())
            + "\n\nSimulators"
        )
        for name, simulator in result["simulators"].items():
            print(f"  {name:<12}{'installed' if simulator['installed'] else 'missing':<12}{simulator['for']}")


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        options = _parse(arguments)
        command, as_json = options.pop("command"), options.pop("json", False)
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        # Outside training there is nothing to save. Within it, this is what a second Ctrl-C gets.
        previous = signal.signal(signal.SIGINT, signal.SIG_DFL)
        try:
            result = getattr(canter, command)(*([options.pop("target")] if "target" in options else []), **options)
        finally:
            signal.signal(signal.SIGINT, previous)
    except CanterError as error:
        print("error:", error, *getattr(error, "__notes__", ()), file=sys.stderr)
        return MISTAKE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    if command in ("train", "resume"):
        runs = result if isinstance(result, list) else [result]
        return MISSED_RETURN if any(run.missed_return for run in runs) else 0
    if as_json:
        print(json.dumps(result))
    else:
        _show(command, result)
    return 0
