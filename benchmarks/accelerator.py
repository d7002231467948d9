"""The GPU benchmarks: Brax Ant beside its simulator and rl_games, and two more tasks that must learn.

    pip install ".[cuda,brax,playground]" rl-games==1.6.5
    python benchmarks/accelerator.py

`--trial` runs every part at a tiny size and records nothing, to check the script on a CPU.
"""

import argparse
import os
import sys
import time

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trial", action="store_true")
    trial = parser.parse_args().trial
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    if not trial and jax.default_backend() == "cpu":
        parser.error("JAX sees no accelerator")
    setting = machine("brax", "rl-games") | {"device": jax.devices()[0].device_kind}
    keep = print if trial else lambda row: record("accelerator", row | setting, ("case",))
    envs, epochs = (16, 12) if trial else (4096, 1000)
    settings = RL_GAMES | {
        "num_envs": envs,
        "rollout": 8,
        "minibatch_size": 8 * envs,
        "learning_rate": 3e-4,
        "bounds_coef": 1e-4,
    }

    theirs = peer(sys.executable, "rl_games_ppo", ANT, settings, epochs, os.cpu_count(), False)
    ours = canter_speed(ANT, 8 * envs * epochs, like_rl_games(settings))
    keep(compare("Ant at rl_games' settings", ours, simulator=simulator_speed(envs), rl_games=sustained_speed(theirs)))
    rl_games_seconds = next((seconds for _, seconds, score in theirs if score >= GOAL), None)
    keep({"case": f"rl_games to {GOAL}", "seconds": rl_games_seconds, "gave_up_after": theirs[-1][1]})

    tiny = ["--num-envs", "16", "--steps", "512", "--set", "agent.minibatch_size=64", "evaluation.episodes=0"]
    for task, goal in [(ANT, GOAL), ("brax/humanoid", 5000), ("playground/CheetahRun", 700)][: 1 if trial else None]:
        run = train_in_process(
            [task, "--preset", "accelerator", "--stop-at-return", str(goal), *(tiny if trial else [])]
        )
        last = run["metrics"][-1]
        keep(
            {
                "case": f"{task} to {goal}",
                "reached": run["status"] == 0,
                "seconds": run["seconds"],
                "env_steps": last["env_steps"],
            }
        )


if __name__ == "__main__":
    main()
