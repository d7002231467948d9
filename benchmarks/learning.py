"""Checks that each algorithm and preset learns, in env steps, which the machine's load cannot change.

    python benchmarks/learning.py [WORD ...]

runs the cases whose names contain all the words. Each result is kept as it comes.
"""

import argparse
import contextlib
import dataclasses
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from common import HERE, machine, record

import canter
from canter.envs.batches import Resources
from canter.envs.lookup import find_env
from canter.experiment.evaluation import Evaluator

SEEDS = (1, 2, 3)
ALL_ON = {"double": True, "dueling": True, "n_step": 3, "prioritized": True, "quantiles": 32}
ALL_OFF = {"double": False, "dueling": False, "n_step": 1, "prioritized": False, "quantiles": 1}
CLASSIC = (("CartPole-v1", 475), ("Acrobot-v1", -100))


@dataclasses.dataclass
class Case:
    """Trains with a budget of `steps` until `metric` reaches `goal`.

    `episode_return` counts once its window is full.
    """

    name: str
    env: str
    metric: str
    goal: float | None
    steps: float
    seeds: tuple[int, ...] = (1,)
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)


CASES = [
    *(Case("ppo default", env, "eval_return", goal, 3e5, SEEDS) for env, goal in (*CLASSIC, ("Pendulum-v1", -200))),
    *(
        Case("ppo preset", f"{task}-v4", "episode_return", goal, 2e6, settings={"algo": "ppo"})
        for task, goal in (
            ("InvertedPendulum", 1000),
            ("InvertedDoublePendulum", 9300),
            ("Reacher", -4.5),
            ("Swimmer", 117),
        )
    ),
    Case(
        "sac sample-efficient", "HalfCheetah-v4", "episode_return", 10_000, 1e6, settings={"preset": "sample-efficient"}
    ),
    *(
        Case(name, env, "eval_return", goal, 2e5, SEEDS, settings)
        for name, settings in (
            ("dqn all on", {"algo": "dqn", "agent": ALL_ON}),
            ("dqn all off", {"algo": "dqn", "agent": ALL_OFF}),
            ("sac discrete", {"algo": "sac"}),
        )
        for env, goal in CLASSIC
    ),
    Case(
        "memory lstm",
        f"{HERE}/tasks.py:blind_cartpole",
        "eval_return",
        475,
        5e5,
        settings={"agent": {"memory": "lstm"}},
    ),
    Case("memory none", f"{HERE}/tasks.py:blind_cartpole", "eval_return", 475, 5e5),
    Case("dm_control preset", "CheetahRun-v1", "episode_return", 685, 1e7),
    Case("dm_control preset", "WalkerWalk-v1", "episode_return", 917, 1e7),
    *(
        Case(f"pixels {algo}", f"{HERE}/tasks.py:Catch", "eval_return", 0.9, 1e5, settings={"algo": algo})
        for algo in ("ppo", "dqn")
    ),
    Case("atari-cpu preset", "ALE/Pong-v5", "episode_return", -15, 2e6, settings={"preset": "Atari-cpu"}),
    *(
        Case(f"{algo} family", "HalfCheetah-v4", "episode_return", goal, steps, SEEDS, {"algo": algo})
        for algo, goal, steps in (("a2c", 1830, 1e6), ("vpg", 880, 3e6), ("impala", 4000, 3e6), ("appo", 4000, 3e6))
    ),
    *(
        Case(f"{algo} at 400k", "HalfCheetah-v4", "episode_return", None, 4e5, SEEDS, {"algo": algo})
        for algo in ("a2c", "acktr")
    ),
    *(
        Case(f"{algo} bullet", "HopperBulletEnv-v0", "episode_return", goal, 2e6, settings={"algo": algo})
        for algo, goal in (("ppo", 2000), ("ppoc", 1500))
    ),
    *(
        Case("efficientzero default", env, "eval_return", goal, steps, SEEDS, {"algo": "efficientzero"})
        for env, goal, steps in (("Pendulum-v1", -200, 3e4), ("CartPole-v1", 475, 5e4))
    ),
    Case(
        "efficientzero preset",
        "Hopper-v4",
        "episode_return",
        2450,
        5e5,
        settings={"algo": "efficientzero", "evaluation": {"every": 50_000, "episodes": 32}},
    ),
    Case("playground default", "playground/CartpoleBalance", "episode_return", 900, 1.5e6),
]


def without_search(env: str, policy: Any, seed: int) -> float:
    """The policy head's return on the very episodes of the run's own evaluation."""
    head = policy.without_search()
    with contextlib.closing(find_env(env, {}, None).make(32, Resources(1))) as batch:
        return Evaluator(batch, head, seed)(head, 32).summary()["mean_return"]


def run(case: Case, seed: int) -> dict[str, Any]:
    searched, direct = [], []

    def short_of_goal(row: dict[str, Any], policy: Any) -> bool:
        if "eval_return" in row and policy.module.without_search() is not policy.module:
            searched.append(row["eval_return"])
            direct.append(without_search(case.env, policy.module, seed))
        return case.metric != "eval_return" or case.goal is None or row.get("eval_return", -float("inf")) < case.goal

    if case.metric == "episode_return":
        stop: dict[str, Any] = {"stop_at_return": case.goal, "evaluation": {"budget": 0}}
    else:
        stop = {"evaluation": {"every": case.steps // 20, "episodes": 32}}
    with tempfile.TemporaryDirectory() as folder:
        result = canter.train(
            case.env,
            steps=case.steps,
            seed=seed,
            out=folder,
            quiet=True,
            threads=1,
            callbacks=[short_of_goal],
            **stop | case.settings,
        )
    last = result.metrics[-1]
    reached = case.goal is not None and last[case.metric] >= case.goal and not result.missed_return
    figures = {
        "reached_at": last["env_steps"] if reached else None,
        **{name: round(last[name], 1) for name in ("episode_return", "eval_return")},
    }
    if searched:
        figures |= {"with_search": np.round(searched, 1).tolist(), "head_alone": np.round(direct, 1).tolist()}
    return {
        "case": case.name,
        "env": Path(case.env).name,
        "seed": seed,
        "metric": case.metric,
        "goal": case.goal,
        "budget": int(case.steps),
        "seconds": round(last["seconds"]),
        **figures,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*")
    words = parser.parse_args().words
    for case in CASES:
        for seed in case.seeds:
            if all(word in f"{case.name} {case.env} seed{seed}" for word in words):
                record("learning", run(case, seed) | machine(), ("case", "env", "seed"))
