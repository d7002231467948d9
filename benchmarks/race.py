"""The race: whole-process seconds, from a cold cache, until the last 100 training episodes average a return.

    python benchmarks/race.py --peers peers/bin/python --sample-factory sf/bin/python [--only canter] [TASK ...]

It needs a quiet machine for hours. Each result is kept as it comes, and a second call goes on from there.
"""

import argparse
import json
import math
import os
import select
import signal
import statistics
import subprocess
import tempfile
import time
from typing import Any

import gymnasium
from common import GOALS, HERE, machine, read, record, train_in_process

import canter

SEEDS, PEER_SEEDS, PATIENCE = (1, 2, 3, 4, 5), (1, 2, 3), 10
WITHOUT_END = 10**8
FEW_UPDATES = {"train_freq": 1, "gradient_steps": 2, "batch_size": 128, "learning_rate": 1e-3}


def rivals(task: str, seed: int) -> dict[str, tuple[Any, ...]]:
    """Each peer's function in `peers.py`, and its arguments."""
    name = task.partition("-")[0].lower()
    found: dict[str, tuple[Any, ...]] = {
        "rl_games": ("rl_games_file", f"mujoco/{name}_envpool.yaml", seed, WITHOUT_END, 1, True),
        "Sample Factory": ("sample_factory", f"mujoco_{name.removesuffix('2d')}", WITHOUT_END, [f"--seed={seed}"]),
    }
    if name in ("hopper", "halfcheetah"):
        for label, library in (("SB3", "stable_baselines3"), ("SBX", "sbx")):
            for algo, envs, settings in (("PPO", 1, {}), ("SAC", 1, {}), ("SAC", 16, FEW_UPDATES)):
                call = (
                    "baselines",
                    library,
                    algo,
                    (task, envs, "DummyVecEnv"),
                    settings | {"seed": seed},
                    WITHOUT_END,
                    1,
                )
                found[f"{label} {algo}{', few updates' * bool(settings)}"] = call
    return found


def in_gymnasium(policy: Any, task: str) -> float:
    env, total = gymnasium.make(task), 0.0
    for seed in range(10):
        obs, ended = env.reset(seed=seed)[0], False
        while not ended:
            obs, reward, terminated, truncated, _ = env.step(policy.predict(obs)[0])
            total, ended = total + float(reward), terminated or truncated
    return total / 10


def run_canter(task: str, seed: int, goal: float) -> dict[str, Any]:
    arguments = [task, "--stop-at-return", str(goal), "--seed", str(seed)]
    run = train_in_process(arguments, inspect=lambda path: in_gymnasium(canter.load(path), task))
    curve = [(row["seconds"], row["episode_return"] or 0) for row in run["metrics"]]
    figures = {"steps": run["metrics"][-1]["env_steps"], "in_gymnasium": round(run["inspected"])}
    return {"seconds": run["seconds"], "reached": run["status"] == 0, "curve": curve, **figures}


def run_peer(python: str, call: tuple[Any, ...], goal: float, limit: float) -> dict[str, Any]:
    """The peer is stopped at the goal or at the limit, and is not charged for saving or exiting."""
    curve, reached, unread, began = [], False, b"", time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        command = [python, HERE / "peers.py", call[0], json.dumps(call[1:])]
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, bufsize=0, start_new_session=True)
        try:
            while not reached and (seconds := time.perf_counter() - began) < limit:
                if select.select([process.stdout], [], [], 0.2)[0]:
                    if not (chunk := process.stdout.read(2**16)):
                        raise RuntimeError(f"{call} ended by itself.")
                    *lines, unread = (unread + chunk).split(b"\n")
                    for _, score, is_full in (json.loads(line[9:]) for line in lines if line.startswith(b"PROGRESS ")):
                        curve.append((seconds := time.perf_counter() - began, score))
                        reached |= is_full and score >= goal
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    return {"seconds": seconds, "reached": reached, "curve": curve}


def result(task: str, runner: str, seed: int, run: Any) -> float:
    """The seconds to the goal, or infinity. It is measured only if it is not yet known."""
    key = {"task": task, "runner": runner, "seed": seed}
    if not (row := next((row for row in read("race") if key.items() <= row.items()), None)):
        row = key | run()
        curve = [[round(seconds, 1), round(score)] for seconds, score in row["curve"][:: len(row["curve"]) // 30 + 1]]
        record("race", row | {"seconds": round(row["seconds"], 1), "curve": curve} | machine(), tuple(key))
    return row["seconds"] if row["reached"] else math.inf


def race(task: str, options: argparse.Namespace) -> None:
    goal = GOALS[task.rpartition("-")[0]]
    ours = statistics.median(
        result(task, "Canter", seed, lambda seed=seed: run_canter(task, seed, goal)) for seed in SEEDS
    )
    if options.only == "canter" or ours == math.inf:
        print(f"{task}: Canter {ours:.0f} s")
        return

    def time_of(name: str, seed: int, limit: float) -> float:
        python = options.sample_factory if name == "Sample Factory" else options.peers
        return result(task, name, seed, lambda: run_peer(python, rivals(task, seed)[name], goal, limit))

    screened: dict[str, float] = {}
    for name in rivals(task, 0) if options.only is None else [options.only]:
        screened[name] = time_of(name, PEER_SEEDS[0], min([PATIENCE * ours, *screened.values()]))
    best = min(screened, key=screened.__getitem__)
    theirs = statistics.median(time_of(best, seed, PATIENCE * ours) for seed in PEER_SEEDS)
    ratio = f"more than {PATIENCE}" if theirs == math.inf else f"{theirs / ours:.1f}"
    print(f"{task}: Canter {ours:.0f} s, {ratio} times as fast as {best}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=[f"{name}-v4" for name in GOALS])
    parser.add_argument("--peers", type=os.path.abspath, help="the Python that has rl_games, envpool, SB3 and SBX")
    parser.add_argument("--sample-factory", type=os.path.abspath, help="the Python that has Sample Factory")
    parser.add_argument("--only", help="canter, or one peer beside it")
    arguments = parser.parse_args()
    for name in arguments.tasks:
        race(name, arguments)
