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
from canter.commands import COMMANDS, SHORT, SWITCHES
from canter.core.errors import CanterError, suggestion

FAILED, MISTAKE, MISSED_RETURN = 1, 2, 3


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
    for name, (purpose, targets, flags) in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose)
        for target, text in targets.items():
            count: Any = "+" if target == "RUNS" else 1
            command.add_argument("targets", metavar=target, help=text, nargs=count, action="extend")
        for flag, text in flags.items():
            options: dict[str, Any] = {"action": "store_true"} if flag in SWITCHES else {}
            if flag == "set":
                options = {"action": "append", "metavar": "KEY=VALUE"}
            others = SHORT.get(flag, ()) if name == "rl-games" else ()
            command.add_argument(_flag(flag), *others, help=text.replace("`", "").replace("%", "%%"), **options)
    known, rest = parser.parse_known_args(arguments)
    for word in rest:
        if word.startswith("-") or "=" not in word or "set" not in known:
            own = map(_flag, COMMANDS[known.command].flags)
            hint = suggestion(word.partition("=")[0], own) if word.startswith("-") else ""
            raise CanterError(f"Unknown argument '{word}'. {hint or f'See `canter {known.command} --help`.'}")
        known.set.append(word)  # several assignments may follow one --set
    return vars(known)


def _show_scores(result: Any) -> None:
    print(
        f"Return {result['mean_return']:,.1f} +/- {result['std_return']:,.1f} over {result['episodes']:,} "
        f"episodes of {result['mean_length']:,.0f} steps on average."
    )
    if "win_rate" in result:
        print("Won {win_rate:.1%}, drew {draw_rate:.1%} and lost {loss_rate:.1%}.".format(**result))
    if result["cut_off"]:
        print(f"{result['cut_off']:,} of them were cut off before their end; --max-steps sets where.")


def _show_check(result: Any) -> None:
    print("{env} would train with {algo} for {steps:,} steps".format(**(config := result["config"])), end=" ")
    print(f"(preset: {config['preset'] or 'none'}).")
    for side in ("observation", "action"):
        print(
            f"  {side}: "
            + ", ".join(f"{name}: {kind}" if name != "obs" else kind for name, kind in result[side].items())
        )
    print(f"  time limit: {result['time_limit'] or 'none'}")
    print(f"  simulator: {config['sim']}, {config['num_envs']:,} envs, about {result['steps_per_second']:,.0f} steps/s")
    for warning in result["warnings"]:
        print("warning:", warning)


def _show_list(result: Any) -> None:
    print("Algorithms\n  " + ", ".join(result["algorithms"]) + "\n\nPresets (the first algorithm is the default)")
    print("\n".join(f"  {name:<32}{', '.join(algorithms)}" for name, algorithms in result["presets"].items()))
    print("\nSimulators")
    for name, simulator in result["simulators"].items():
        print(f"  {name:<12}{'installed' if simulator['installed'] else 'missing':<12}{simulator['for']}")


def _conclude(command: str, result: Any, as_json: bool) -> int:
    """Prints the result, unless the command has spoken for itself, and gives the exit status."""
    if command == "sweep":
        return FAILED if any(row["error"] for row in result) else 0
    if command in ("train", "resume", "rl-games") and not isinstance(result, dict):
        return MISSED_RETURN * any(run.missed_return for run in (result if isinstance(result, list) else [result]))
    if as_json:
        print(json.dumps(result))
    elif command in ("export", "report"):
        print(f"Wrote {result}")
    elif command == "convert":
        print(result, end="")
    else:
        {"check": _show_check, "list": _show_list}.get(command, _show_scores)(result)
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        options = _parse(arguments)
        command, as_json = options.pop("command"), options.pop("json", False)
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        # Outside training there is nothing to save. Within it, this is what a second Ctrl-C gets.
        previous = signal.signal(signal.SIGINT, signal.default_int_handler if command == "play" else signal.SIG_DFL)
        try:
            result = getattr(canter, command.replace("-", "_"))(*options.pop("targets", ()), **options)
        finally:
            signal.signal(signal.SIGINT, previous)
    except CanterError as error:
        print("error:", error, *getattr(error, "__notes__", ()), file=sys.stderr)
        return MISTAKE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return _conclude(command, result, as_json)
