"""Times features on small and large inputs that nothing was tuned to, beside the simulator's own limit.

    python benchmarks/wide.py [WORD ...]

runs the cases whose names contain all the words, on a quiet machine. It needs the extras envpool, multiagent and onnx.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from common import HERE, machine, record, sustained_speed, train_in_process

import canter

SECONDS = 13
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "1 env": ("Pusher-v5", {"num_envs": 1}),
    "32 envs": ("Pusher-v5", {}),
    "4096 envs": ("Pusher-v5", {"num_envs": 4096}),
    "large observations": ("HumanoidStandup-v5", {}),
    "memory": ("Pusher-v5", {"agent.memory": "lstm"}),
    "Python env": ("MountainCarContinuous-v0", {}),
    "small images": (f"{HERE}/tasks.py:Catch", {}),
    "large images": ("Breakout-v5", {"max_seconds": 50}),
    "3 agents": ("pettingzoo/mpe/simple_spread-v4", {"preset": "none"}),
    "sac, 1 env": ("Pusher-v5", {"algo": "sac", "num_envs": 1}),
    "sac, large observations": ("HumanoidStandup-v5", {"algo": "sac"}),
}
FINISHED = "32 envs", "sac, large observations"
"""The cases whose runs are also resumed, evaluated and exported."""


def timed(job: Callable[[], Any]) -> float:
    began = time.perf_counter()
    job()
    return round(time.perf_counter() - began, 2)


def after_training(run: Path) -> dict[str, list[float]]:
    """The seconds of each as a command, and then as a function in a process that has already imported Canter."""

    def command(*words: str) -> float:
        line = [sys.executable, "-m", "canter", *words]
        return timed(lambda: subprocess.run(line, check=True, stdout=subprocess.DEVNULL))

    def one_more() -> int:
        return json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])["env_steps"] + 1

    return {
        "eval": [command("eval", str(run)), timed(lambda: canter.eval(run))],
        "export": [command("export", str(run), f"{run}.onnx"), timed(lambda: canter.export(run, f"{run}2.onnx"))],
        "resume": [
            command("resume", str(run), "--steps", str(one_more())),
            timed(lambda: canter.resume(run, steps=one_more(), quiet=True)),
        ],
    }


def measure(name: str) -> dict[str, Any]:
    env, settings = CASES[name]
    limit = canter.check(env, set=settings)["steps_per_second"]
    settings = {"max_seconds": SECONDS, "log_every": 1000, "evaluation.episodes": 0} | settings
    arguments = [env, "--set", *(f"{key}={value}" for key, value in settings.items())]
    run = train_in_process(arguments, inspect=after_training if name in FINISHED else lambda _: {})
    rows = [(row["env_steps"], row["seconds"]) for row in run["metrics"] if "gradient_norm" in row]
    spent = {key[5:]: round(value, 2) for key, value in run["metrics"][-1].items() if key.startswith("time/")}
    return {
        "case": name,
        "first_update": round(run["first_update"], 1),
        "steps_per_second": round(sustained_speed(rows)) if len(rows) > 1 else None,
        "simulator": round(limit),
        "megabytes": round(run["peak_bytes"] / 1e6),
        "seconds": spent,
        **run["inspected"],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*")
    words = parser.parse_args().words
    for case in CASES:
        if all(word in case for word in words):
            record("wide", measure(case) | machine(), ("case",))
