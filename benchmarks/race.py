"""The race: whole-process seconds, from a cold cache, until the last 100 training episodes average a return.

    python benchmarks/race.py --peers peers/bin/python --sample-factory sf/bin/python

It needs a quiet machine for hours. Each result is kept in results/race.jsonl as it comes, and a second call goes on
from there. Delete a row to have it measured again. `race_report.py` prints the tables and draws the curves.
"""

import argparse
import itertools
import math
import os
import statistics
from collections.abc import Callable
from typing import Any

import gymnasium
from common import GOALS, machine, read, record, train_in_process
from rivals import Curve, rivals, speed, watch

import canter

SEEDS, FEW_SEEDS = (1, 2, 3, 4, 5), (1, 2, 3)
UNTUNED = {"LunarLander-v3": 200, "BipedalWalker-v3": 200, "FingerSpin-v1": 600, "ReacherEasy-v1": 800}
"""Tasks without a preset, on which nothing has been tuned."""
QUALITY = {"Hopper": 3400, "HalfCheetah": 8000, "Walker2d": 5500, "Ant": 6000, "Humanoid": 8000}
"""What each preset should reach if it is left running for 15 minutes."""
GRACE = 60
"""The seconds before a peer can be stopped for being behind another."""
LEFT_RUNNING, PAIRED = "Canter, left running", "Canter, paired"
TASKS = {f"{name}-{version}": goal for version in ("v4", "v5") for name, goal in GOALS.items()} | UNTUNED

Row = dict[str, Any]


def in_gymnasium(policy: Any, task: str) -> int | None:
    """The mean return of 20 episodes, if Gymnasium has the task."""
    if task not in gymnasium.registry:
        return None
    env, total = gymnasium.make(task), 0.0
    for seed in range(20):
        obs, ended = env.reset(seed=seed)[0], False
        while not ended:
            obs, reward, terminated, truncated, _ = env.step(policy.predict(obs)[0])
            total, ended = total + float(reward), terminated or truncated
    return round(total / 20)


def run_canter(task: str, seed: int, goal: float, *flags: str) -> Row:
    arguments = [task, "--stop-at-return", str(goal), "--seed", str(seed), *flags]
    run = train_in_process(arguments, inspect=lambda path: in_gymnasium(canter.load(path), task))
    outside = run["seconds"] - run["metrics"][-1]["seconds"]  # imports, the last evaluation and saving
    curve = [(row["env_steps"], row["seconds"] + outside, row["episode_return"] or 0) for row in run["metrics"]]
    return {"seconds": run["seconds"], "reached": run["status"] == 0, "in_gymnasium": run["inspected"], "curve": curve}


def kept(name: str, key: Row, measure: Callable[[], Row], serves: Callable[[Row], bool] = lambda _: True) -> Row:
    """The result for `key`, which is measured only if none that `serves` is known."""
    if row := next((row for row in read(name) if key.items() <= row.items() and serves(row)), None):
        return row
    row = key | measure()
    if curve := row.get("curve"):
        thinned = curve[:: -(len(curve) // 30 + 1)][::-1]
        row["curve"] = [[steps, round(seconds, 1), round(score)] for steps, seconds, score in thinned]
        row["seconds"] = round(row["seconds"], 1)
    record(name, row | machine(), tuple(key))
    return row


def time_to_goal(row: Row) -> float:
    return row["seconds"] if row["reached"] else math.inf


def steps_to_goal(row: Row) -> float:
    return row["curve"][-1][0] if row["reached"] else math.inf


def best_by(curve: Curve, seconds: float) -> float:
    """Leaves out the zeros that a curve has until its first episode ends."""
    scored = itertools.dropwhile(lambda point: point[2] == 0, curve)
    return max((score for _, when, score in scored if when <= seconds), default=-math.inf)


def standing(row: Row) -> tuple[float, float]:
    """Least for the peer that finished first or, if none did, that got furthest."""
    return time_to_goal(row), -best_by(row["curve"], math.inf)


def is_behind(curve: Curve, leader: Row | None) -> bool:
    """Whether it has yet to match the return that the leader had in half the time."""
    seconds = curve[-1][1] if curve else 0
    return bool(leader and seconds >= GRACE and best_by(curve, seconds) < best_by(leader["curve"], seconds / 2))


def peer_result(task: str, name: str, seed: int, limit: float, python: str, leader: Row | None = None) -> Row:
    calls, goal = rivals(task, seed)[name], TASKS[task]

    def probe() -> Row:
        curves = [watch(python, call, 90, lambda curve, _: speed(curve) > 0)[0] for call in calls]
        return {"steps_per_second": [round(speed(curve)) for curve in curves]}

    def run() -> Row:
        speeds = kept("race_threads", {"task": task, "runner": name}, probe)["steps_per_second"] if calls[1:] else [0]
        call, reached = calls[speeds.index(max(speeds))], False
        if name == "rl_games":  # fills PyTorch's compilation cache, which takes most of a minute on a new machine
            watch(python, call, 180, lambda *_: True)

        def enough(curve: Curve, is_full: bool) -> bool:
            nonlocal reached
            reached = is_full and curve[-1][2] >= goal
            return reached or is_behind(curve, leader)

        curve, seconds = watch(python, call, limit, enough)
        return {"seconds": seconds, "reached": reached, "curve": curve}

    def serves(row: Row) -> bool:
        return row["reached"] or row["seconds"] >= limit - 1 or is_behind(row["curve"], leader)

    return kept("race", {"task": task, "runner": name, "seed": seed}, run, serves)


def canter_result(task: str, seed: int, runner: str = "Canter") -> Row:
    flags = ["--steps", "3e6"] if task in UNTUNED else []  # the default's settings do not depend on its budget
    key = {"task": task, "runner": runner, "seed": seed}
    return kept("race", key, lambda: run_canter(task, seed, TASKS[task], *flags))


def race(task: str, options: argparse.Namespace) -> None:
    def theirs(name: str, seed: int, limit: float, leader: Row | None = None) -> Row:
        python = options.sample_factory if name == "Sample Factory" else options.peers
        return peer_result(task, name, seed, limit, python, leader)

    rows = [canter_result(task, seed) for seed in (FEW_SEEDS if task in UNTUNED else SEEDS)]
    if "screen" not in options.stages or task.endswith("-v5"):
        return
    median = min(statistics.median(map(time_to_goal, rows)), max(row["seconds"] for row in rows))  # finite on a miss
    limit, screened = options.patience * median, {}
    for name in rivals(task, 0):
        if name in (options.only or [name]):
            leader = min(screened.values(), key=standing, default=None)
            screened[name] = theirs(name, FEW_SEEDS[0], min(limit, time_to_goal(leader) if leader else limit), leader)
    if "best" in options.stages and screened:
        for seed in FEW_SEEDS[1:]:
            theirs(min(screened, key=lambda name: standing(screened[name])), seed, limit)


def pair_versions(name: str) -> None:
    """Times the median runs of v4 and v5 again, back to back. A seed fixes the steps, but the host's speed drifts."""
    tasks = [f"{name}-v4", f"{name}-v5"]
    medians = [
        sorted((canter_result(task, seed) for seed in SEEDS), key=steps_to_goal)[len(SEEDS) // 2] for task in tasks
    ]
    for row in medians:
        canter_result(row["task"], row["seed"], PAIRED)


def leave_running(task: str) -> None:
    goal, key = QUALITY[task.removesuffix("-v4")], {"task": task, "runner": LEFT_RUNNING, "seed": SEEDS[0]}
    kept("race", key, lambda: run_canter(task, SEEDS[0], goal, "--steps", "1e8", "--max-seconds", "900"))


if __name__ == "__main__":
    stages = ["canter", "screen", "best", "quality", "versions"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--peers", type=os.path.abspath, help="the Python that has rl_games, envpool, SB3 and SBX")
    parser.add_argument("--sample-factory", type=os.path.abspath, help="the Python that has Sample Factory")
    parser.add_argument("--stages", nargs="+", choices=stages, default=stages)
    parser.add_argument("--only", nargs="+", help="the peers to run; by default all")
    parser.add_argument("--patience", type=float, default=10, help="stop a peer at this many times Canter's time")
    arguments = parser.parse_args()
    if "screen" in arguments.stages and not (arguments.peers and arguments.sample_factory):
        parser.error("the peers need --peers and --sample-factory; without them, use --stages canter quality versions")
    for name in arguments.tasks:
        if {"canter", "screen", "best"} & set(arguments.stages):
            race(name, arguments)
        if "quality" in arguments.stages and name.endswith("-v4"):
            leave_running(name)
        if "versions" in arguments.stages and name.endswith("-v5"):
            pair_versions(name.removesuffix("-v5"))
