"""Times Canter beside its peers. Run it on a quiet machine; the ratios within one run are what counts.

    python -m venv peers
    peers/bin/pip install envpool rl-games==1.6.5 "torch<2.16" stable-baselines3 sbx-rl "gymnasium[mujoco]"
    python benchmarks/speed.py --peers peers/bin/python NAME ...

Each peer is tried with several thread settings, and its best counts.
"""

import argparse
import contextlib
import itertools
import os
import statistics
import time
import timeit
from collections.abc import Iterator
from typing import Any

import numpy as np
from common import (
    HERE,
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

LOCOMOTION = ("HalfCheetah-v4", "Hopper-v4", "Walker2d-v4", "Ant-v4", "Humanoid-v4")
Rows = Iterator[dict[str, Any]]


def stepping(python: str) -> Rows:
    """Real steps a second of 64 envs under random actions, with observations, rewards and resets."""
    from canter.envs.batches import Resources
    from canter.envs.lookup import find_env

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


def _at_rl_games_settings(python: str, task: str, settings: dict[str, Any]) -> dict[str, Any]:
    settings, steps = RL_GAMES | settings, 131_072
    epochs, choices = steps // (64 * settings["rollout"]), itertools.product((1, 2), (True, False))
    theirs = max(sustained_speed(peer(python, "rl_games_ppo", task, settings, epochs, *choice)) for choice in choices)
    ours, in_turn = (canter_speed(task, 2 * steps, like_rl_games(settings) | {"overlap": on}) for on in (True, False))
    return compare(task, ours, rl_games=theirs) | {"canter_without_overlap": round(in_turn)}


CHEETAH = {"hidden": [128, 64, 32], "rollout": 256, "value_coef": 4}


def ppo(python: str) -> Rows:
    """Training steps a second at the settings that rl_games ships for envpool."""
    yield _at_rl_games_settings(python, "HalfCheetah-v4", CHEETAH)
    yield _at_rl_games_settings(python, "Hopper-v4", {"rollout": 64, "reward_scale": 0.1})


def recurrent(python: str) -> Rows:
    """The same with an LSTM of 64 units, trained on sequences of 16."""
    yield _at_rl_games_settings(python, "HalfCheetah-v4", CHEETAH | {"memory": "lstm"})


def sample_factory(python: str) -> Rows:
    """Training steps a second at Sample Factory's MuJoCo settings. `python` must be that of its own environment."""
    one_process = ["--serial_mode=True", "--num_workers=1", "--num_envs_per_worker=64"]
    choices = [], ["--num_workers=2", "--num_envs_per_worker=32", "--async_rl=True"], one_process
    theirs = max(
        sustained_speed(peer(python, "sample_factory", "mujoco_halfcheetah", 250_000, flags)) for flags in choices
    )
    yield compare(
        "HalfCheetah-v4", canter_speed("HalfCheetah-v4", 500_000, {"preset": "sample-factory"}), sample_factory=theirs
    )


def waiting(_: str) -> Rows:
    """APPO's steps a second on envs that wait rather than compute, with and without overlap."""
    env, settings = f"{HERE}/tasks.py:Remote", {"algo": "appo", "sim": "serial", "num_envs": 8}
    synchronous = canter_speed(env, 25_000, settings | {"overlap": False})
    yield compare("two groups", canter_speed(env, 40_000, settings | {"env_groups": 2}), synchronous=synchronous)


def seeds(_: str) -> Rows:
    """Whole-process seconds for 16 seeds of 2M steps, as one program and one after another. It needs gymnax."""
    light = ["agent.optimizer=adam", "agent.epochs=2", "agent.recompute_advantages=false", "agent.network.hidden=32,32"]
    arguments = ["gymnax/CartPole-v1", "--steps", "2e6", "--set", *light]
    together = train_in_process([*arguments, "--seeds", "16"], cold=False)
    apart = [train_in_process([*arguments, "--seed", str(seed)], cold=False) for seed in range(16)]
    seconds = {"together_seconds": together["seconds"], "apart_seconds": sum(run["seconds"] for run in apart)}
    returns = {
        "together_return": together["metrics"][-1]["eval_return"],
        "apart_return": apart[0]["metrics"][-1]["eval_return"],
    }
    ratio = round(seconds["together_seconds"] / seconds["apart_seconds"], 2)
    yield {
        "case": "CartPole-v1",
        **{name: round(value, 1) for name, value in (seconds | returns).items()},
        "time_ratio": ratio,
    }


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

        # With wide layers both JAX libraries are bound by the same matrix products, so they take turns and
        # medians count.
        own = {"algo": "sac", "num_envs": envs, "agent": agent}
        turns = [(canter_speed("Hopper-v4", steps, own), best("sbx", (1,))) for _ in range(3 if width > 128 else 1)]
        ours, sbx = map(statistics.median, zip(*turns, strict=True))
        yield compare(case, ours, sb3=best("stable_baselines3", (1, 2)), sbx=sbx)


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
    from canter.envs.batches import Resources
    from canter.envs.lookup import find_env
    from canter.experiment.runtime import configure_jax
    from canter.runners.actor import draw_keys
    from canter.runners.host import HostRunner

    configure_jax()
    env, rng = find_env("Humanoid-v4", {}, None).make(16, Resources(2)), np.random.default_rng(0)
    # A small buffer goes first and is not reported, so that loading the compiler does not count as memory.
    for prioritized, capacity in itertools.product((False, True), (1000, 100_000, 1_000_000)):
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
            sizes = {"added_mb": round(added / 1e6), "raw_mb": round(raw / 1e6)}
            if capacity > 1000:
                yield {"case": case, "ms_per_update": round(1e3 * statistics.median(times), 3), **sizes}
        for leaf in jax.tree.leaves(runner.state):
            leaf.delete()


def efficientzero(python: str) -> Rows:
    """A search of 8 envs and an update at LightZero's settings. Canter's update includes sampling and targets."""
    from canter import presets
    from canter.core.types import Clock
    from canter.envs.batches import Resources
    from canter.envs.lookup import find_env
    from canter.experiment.loading import build_agent
    from canter.experiment.runtime import configure_jax
    from canter.runners.actor import draw_keys
    from canter.runners.host import HostRunner

    configure_jax()
    env, rng = find_env("Hopper-v4", {}, None).make(8, Resources(1)), np.random.default_rng(0)
    settings = presets.read("lightzero")["efficientzero"]["agent"] | {"rollout": 8, "updates_per_step": 1 / 64}
    agent = build_agent("efficientzero", settings).resolve(env.spec, 8)
    runner, keys = HostRunner(env, agent, agent.init(env.spec, 8, rng), 0, False), draw_keys(rng, 8)
    runner.restart_episodes()
    trajectory, clock = runner.collector.collect(runner.weights, keys), Clock(np.float32(0), np.float32(1e6))
    jobs = {
        "update": lambda: runner._update(trajectory, clock, keys[0]),
        "search": lambda: runner.collector.collect(runner.weights, keys[:1]),
    }
    ours = {name: min(timeit.repeat(job, number=1, repeat=8)) for name, job in jobs.items()}
    theirs = [peer(python, "lightzero", threads, 8) for threads in (1, 2)]
    for name, seconds in ours.items():
        best = min(times[name] for times in theirs)
        yield {"case": name, "canter_ms": round(1e3 * seconds, 1), "lightzero_ms": round(1e3 * best, 1)}


_FUNCTIONS = (
    efficientzero,
    stepping,
    ppo,
    recurrent,
    sac,
    python_env,
    convolution,
    footprint,
    replay,
    waiting,
    sample_factory,
    seeds,
)
BENCHMARKS = {function.__name__: function for function in _FUNCTIONS}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", type=os.path.abspath, help="the Python of the peers' environment")
    parser.add_argument("names", nargs="+", choices=BENCHMARKS)
    options = parser.parse_args()
    for name in options.names:
        for row in BENCHMARKS[name](options.peers):
            record("speed", {"benchmark": name, **row, **machine()}, ("benchmark", "case"))
