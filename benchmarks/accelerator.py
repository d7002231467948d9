"""The GPU benchmarks: Brax Ant beside its simulator and rl_games, tasks that must learn, and host simulators.

    pip install ".[cuda,atari,brax,playground]" rl-games==1.6.5 "torch<2.16"
    python benchmarks/accelerator.py [PART ...]

`--trial` runs the parts at a tiny size and records nothing, to check the script on a CPU.
"""

import argparse
import functools
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from common import (
    RL_GAMES,
    canter_speed,
    compare,
    like_rl_games,
    machine,
    peer,
    record,
    sustained_speed,
    train_in_process,
)

ANT, GOAL = "brax/ant", 7000
TINY = ["--num-envs", "16", "--steps", "512", "--set", "agent.minibatch_size=64", "evaluation.episodes=0"]

Rows = Iterator[dict[str, Any]]


def simulator_speed(envs: int) -> float:
    """Steps a second of the raw simulator under random actions, with no resets."""
    import jax

    from canter.envs.jax_suites import brax

    env, keys = brax("ant"), jax.random.split(jax.random.key(0), envs)
    actions = np.random.default_rng(0).uniform(-1, 1, (64, envs, 8)).astype(np.float32)
    rollout = jax.jit(
        lambda state, actions: jax.lax.scan(
            lambda state, action: (jax.vmap(env.step)(state, action, keys)[0], None), state, actions
        )
    )
    start, times = jax.jit(jax.vmap(env.reset))(keys)[0], []
    for _ in range(4):
        began = time.perf_counter()
        jax.block_until_ready(rollout(start, actions))
        times.append(time.perf_counter() - began)
    return len(actions) * envs / min(times)


def beside_rl_games(trial: bool) -> Rows:
    envs, epochs = (16, 12) if trial else (4096, 1000)
    settings = RL_GAMES | {
        "num_envs": envs,
        "rollout": 8,
        "minibatch_size": 8 * envs,
        "learning_rate": 3e-4,
        "bounds_coef": 1e-4,
    }
    theirs = peer(sys.executable, "rl_games_ppo", ANT, settings, epochs, os.cpu_count(), False)
    seconds = next((seconds for _, seconds, score in theirs if score >= GOAL), None)
    best = round(max(score for *_, score in theirs))
    yield {"case": f"rl_games to {GOAL}", "seconds": seconds, "ended_after": theirs[-1][1], "best_return": best}
    ours = canter_speed(ANT, 8 * envs * epochs, like_rl_games(settings))
    yield compare("Ant at rl_games' settings", ours, simulator=simulator_speed(envs), rl_games=sustained_speed(theirs))


def to_goal(task: str, preset: str, goal: int, trial: bool) -> Rows:
    run = train_in_process([task, "--preset", preset, "--stop-at-return", str(goal), *(TINY if trial else [])])
    last = run["metrics"][-1]
    yield {
        "case": f"{task} to {goal}",
        "reached": run["status"] == 0,
        **{name: run[name] for name in ("seconds", "first_update")},
        **{name: last.get(name) for name in ("env_steps", "episode_return", "eval_return")},
    }


PARTS = {
    "rl_games": beside_rl_games,
    "ant": functools.partial(to_goal, ANT, "accelerator", GOAL),
    "humanoid": functools.partial(to_goal, "brax/humanoid", "accelerator", 5000),
    "cheetah": functools.partial(to_goal, "playground/CheetahRun", "accelerator", 700),
    "pong": functools.partial(to_goal, "ALE/Pong-v5", "Atari", 18),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--trial", action="store_true")
    options = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    if not options.trial and jax.default_backend() == "cpu":
        parser.error("JAX sees no accelerator")
    setting = machine("brax", "rl-games") | {"device": jax.devices()[0].device_kind}
    keep = print if options.trial else lambda row: record("accelerator", row | setting, ("case",))
    for part in options.parts:
        for row in PARTS[part](options.trial):
            keep(row)


if __name__ == "__main__":
    main()
