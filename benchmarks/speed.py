"""Times Canter beside its peers. Run it on a quiet machine; the ratios within one run are what counts.

    python -m venv peers && peers/bin/pip install envpool rl-games==1.6.5 stable-baselines3 sbx-rl mujoco
    python benchmarks/speed.py --peers peers/bin/python [NAME ...]

Each peer is tried with several thread settings, and its best counts.
"""

import argparse
import contextlib
import itertools
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from common import machine, record, sustained_speed, train_in_process

HERE = Path(__file__).parent.absolute()
LOCOMOTION = ("HalfCheetah-v4", "Hopper-v4", "Walker2d-v4", "Ant-v4", "Humanoid-v4")
Rows = Iterator[dict[str, Any]]


def peer(python: str, function: str, *arguments: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        command = [python, str(HERE / "peers.py"), function, json.dumps(arguments)]
        return json.loads(
            subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1]
        )


def canter_speed(task: str, steps: int, settings: dict[str, Any]) -> float:
    assignments = [f"{key}={json.dumps(value)}" for key, value in settings.items()]
    rows = train_in_process(
        [task, "--preset", "none", "--steps", str(steps), "--set", "evaluation.episodes=0", *assignments], cold=False
    )["metrics"]
    return sustained_speed([(row["env_steps"], row["seconds"]) for row in rows[:-1]])


def compare(case: str, ours: float, **theirs: float) -> dict[str, Any]:
    ratios = {f"ratio_to_{name}": round(ours / speed, 2) for name, speed in theirs.items()}
    return {"case": case, "canter": round(ours), **{name: round(speed) for name, speed in theirs.items()}, **ratios}


def stepping(python: str) -> Rows:
    """Real steps a second of 64 envs under random actions, with observations, rewards and resets."""
    from canter.envs.lookup import find_env
    from canter.envs.source import Resources

    ratios = []
    for task in LOCOMOTION:
        env = find_env(task, {}, None).make(64, Resources(2))
        leaf = env.spec.action.leaves[0]
        actions = np.random.default_rng(0).uniform(leaf.low, leaf.high, (100, 64, *leaf.shape)).astype(np.float32)
        env.reset(0)
        began, calls, steps = time.perf_counter(), 0, 0
        while time.perf_counter() - began < 3:
            calls, steps = calls + 1, steps + int((~env.step({"obs": actions[calls % 100]}).first).sum())
        ours = steps / (time.perf_counter() - began)
        theirs = max(
            peer(python, "envpool_stepping", task, 64, 1.5, *choice) for choice in ((True, 64), (False, 64), (True, 32))
        )
        ratios.append(ours / theirs)
        yield compare(task, ours, envpool=theirs)
    yield {"case": "geometric mean", "ratio_to_envpool": round(statistics.geometric_mean(ratios), 2)}


def _at_rl_games_settings(python: str, case: str, task: str, settings: dict[str, Any]) -> dict[str, Any]:
    agent = {
        "network": {"hidden": settings["hidden"], "activation": "elu", "norm": "none", "init": "uniform"},
        **{key: settings[key] for key in ("rollout", "reward_scale", "value_coef")},
        **dict.fromkeys(("shared", "normalize_values", "smooth_clip"), True),
        **dict.fromkeys(("normalize_rewards", "recompute_advantages"), False),
        "memory": settings.get("memory", "none"),
        "optimizer": "adam",
        "learning_rate": 5e-4,
        "adapt_every": "minibatch",
        "target_kl": 0.008,
        "max_grad_norm": 1,
        "minibatch_size": 2048,
        "epochs": 5,
        "initial_std": 1,
    }
    steps = 131_072
    choices = itertools.product((1, 2), (True, False))
    theirs = max(
        sustained_speed(peer(python, "rl_games_ppo", task, settings, steps // (64 * settings["rollout"]), *choice))
        for choice in choices
    )
    ours, in_turn = (
        canter_speed(task, steps, {"num_envs": 64, "agent": agent, "overlap": overlap}) for overlap in (True, False)
    )
    return compare(case, ours, rl_games=theirs) | {"canter_without_overlap": round(in_turn)}


def ppo(python: str) -> Rows:
    """Training steps a second at the settings that rl_games ships for envpool."""
    yield _at_rl_games_settings(
        python,
        "HalfCheetah-v4",
        "HalfCheetah-v4",
        {"hidden": [128, 64, 32], "rollout": 256, "reward_scale": 1, "value_coef": 4},
    )
    yield _at_rl_games_settings(
        python,
        "Hopper-v4",
        "Hopper-v4",
        {"hidden": [256, 128, 64], "rollout": 64, "reward_scale": 0.1, "value_coef": 2},
    )


def recurrent(python: str) -> Rows:
    """The same with an LSTM of 64 units, trained on sequences of 16."""
    settings = {"hidden": [128, 64, 32], "rollout": 256, "reward_scale": 1, "value_coef": 4, "memory": "lstm"}
    yield _at_rl_games_settings(python, "HalfCheetah-v4", "HalfCheetah-v4", settings)


def sac(python: str) -> Rows:
    """Training steps a second on Hopper-v4 with two hidden layers, one-step returns and an actor update each time."""
    for case, envs, width, batch, updates, steps in (
        ("SB3's defaults", 1, 256, 256, 1, 1500),
        ("light", 16, 128, 128, 2, 16_000),
    ):
        network = {"hidden": [width, width], "norm": "none"}
        plain = {
            "n_step": 1,
            "actor_every": 1,
            "recency": 0,
            "normalize_observations": False,
            "normalize_rewards": False,
            "warmup_steps": 100,
        }
        agent = plain | {
            "network": network,
            "critic_network": network,
            "batch_size": batch,
            "updates_per_step": updates / envs,
            "rollout": 1,
        }
        settings = {
            "batch_size": batch,
            "gradient_steps": updates,
            "learning_starts": 100,
            "policy_kwargs": {"net_arch": [width, width]},
        }

        def best(
            library: str, choices: tuple[int, ...], envs: int = envs, settings: Any = settings, steps: int = steps
        ) -> float:
            env = "Hopper-v4", envs, "DummyVecEnv"
            return max(
                sustained_speed(peer(python, "baselines", library, "SAC", env, settings, steps, threads))
                for threads in choices
            )

        ours = canter_speed("Hopper-v4", 2 * steps, {"algo": "sac", "num_envs": envs, "agent": agent})
        yield compare(case, ours, sb3=best("stable_baselines3", (1, 2)), sbx=best("sbx", (1,)))


def python_env(python: str) -> Rows:
    """PPO at SB3's default settings on eight envs that compute in pure Python."""
    os.environ["PYTHONPATH"] = str(HERE)
    network = {"activation": "tanh", "norm": "none"}
    agent = {
        "network": network,
        "rollout": 256,
        "minibatch_size": 64,
        "epochs": 10,
        "optimizer": "adam",
        "schedule": "constant",
        "recompute_advantages": False,
    }
    env = "slow_env:SlowPendulum-v0", 8, "SubprocVecEnv"
    theirs = max(
        sustained_speed(peer(python, "baselines", "stable_baselines3", "PPO", env, {"n_steps": 256}, 12_288, threads))
        for threads in (1, 2)
    )
    yield compare("SlowPendulum", canter_speed(env[0], 30_000, {"num_envs": 8, "agent": agent}), sb3=theirs)


def convolution(python: str) -> Rows:
    """Milliseconds for a Nature CNN's gradient and Adam step on 256 frames, inside a compiled loop."""
    from canter.experiment.runtime import configure_jax

    configure_jax()
    import jax

    from canter.core.spaces import Leaf
    from canter.nets.encoder import Encoder
    from canter.nets.settings import Network
    from canter.optim.optimizer import Optimizer

    rng, adam = np.random.default_rng(0), Optimizer("adam", {}, None)
    net, frames = (
        Encoder([Leaf((), (4, 84, 84), "uint8")], Network(), rng),
        rng.integers(256, size=(4, 256, 4, 84, 84), dtype=np.uint8),
    )

    def update(carried: Any, obs: Any) -> Any:
        gradients = jax.grad(lambda net: (net({"obs": obs})[0] ** 2).mean())(carried[0])
        return adam.step(carried[0], gradients, carried[1], 1e-3)[:2], None

    loop, times = jax.jit(lambda net, frames: jax.lax.scan(update, (net, adam.init(net)), frames)), []
    for _ in range(5):
        began = time.perf_counter()
        jax.block_until_ready(loop(net, frames))
        times.append((time.perf_counter() - began) / len(frames))
    theirs = peer(python, "torch_nature_cnn", 256, 10)
    yield {
        "case": "Nature CNN",
        "canter_ms": round(1e3 * min(times), 1),
        "torch_ms": round(1e3 * theirs, 1),
        "time_ratio": round(min(times) / theirs, 2),
    }


def footprint(_: str) -> Rows:
    """Start-up from a cold compilation cache, and peak memory over a run and over one ten times as long."""
    for steps in (200_000, 2_000_000):
        run = train_in_process(["HalfCheetah-v5", "--steps", str(steps)])
        last = run["metrics"][-1]
        timings = {"first_update_seconds": round(run["first_update"], 1), "seconds": round(run["seconds"], 1)}
        shares = {
            "evaluation_share": round(last["time/evaluate"] / last["seconds"], 4),
            "saving_share": round(last["time/save"] / last["seconds"], 4),
        }
        yield {
            "case": f"{steps:,} steps",
            **timings,
            **shares,
            "peak_mb": round(run["peak_bytes"] / 1e6),
            "episode_return": round(last["episode_return"]),
        }


def replay(_: str) -> Rows:
    """SAC's time for an update, and the memory added, once a buffer of Humanoid-sized rows is full."""
    import jax
    import psutil

    from canter.agents.sac import SAC
    from canter.core.types import Clock
    from canter.envs.lookup import find_env
    from canter.envs.source import Resources
    from canter.experiment.runtime import configure_jax
    from canter.runners.actor import draw_keys
    from canter.runners.host import HostRunner

    configure_jax()
    env, rng = find_env("Humanoid-v4", {}, None).make(16, Resources(2)), np.random.default_rng(0)
    for prioritized, capacity in itertools.product((False, True), (100_000, 1_000_000)):
        agent = SAC(capacity=capacity, prioritized=prioritized, recency=0.0).resolve(env.spec, 16)
        before = psutil.Process().memory_info().rss
        with contextlib.closing(HostRunner(env, agent, agent.init(env.spec, 16, rng), 0, False)) as runner:
            runner.restart_episodes()
            keys, times = draw_keys(rng, agent.horizon), []
            trajectory = runner.collector.collect(runner.weights, keys)
            for _ in range(capacity // 256):  # still warming up, so these only store
                runner._update(trajectory, Clock(np.float32(0), np.float32(0)), keys[0])
            for key in draw_keys(rng, 60):
                began = time.perf_counter()
                runner._update(trajectory, Clock(np.float32(0), np.float32(1e6)), key)
                times.append((time.perf_counter() - began) / 32)
            added, raw = psutil.Process().memory_info().rss - before, capacity * (4 * (376 + 17 + 1) + 1)
            case = f"{capacity:,} rows, {'prioritised' if prioritized else 'uniform'}"
            yield {
                "case": case,
                "ms_per_update": round(1e3 * statistics.median(times), 3),
                "added_mb": round(added / 1e6),
                "raw_mb": round(raw / 1e6),
            }
        for leaf in jax.tree.leaves(runner.state):
            leaf.delete()


BENCHMARKS = {
    function.__name__: function
    for function in (stepping, ppo, recurrent, sac, python_env, convolution, footprint, replay)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", required=True, type=os.path.abspath, help="the Python of the peers' environment")
    parser.add_argument("names", nargs="*", default=list(BENCHMARKS), help=", ".join(BENCHMARKS))
    options = parser.parse_args()
    for name in options.names:
        for row in BENCHMARKS[name](options.peers):
            record("speed", {"benchmark": name, **row, **machine()}, ("benchmark", "case"))
