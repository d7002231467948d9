"""Short cuts that several test files use."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy

import canter
from canter.agents import agent_class
from canter.core.settings import build, merge
from canter.core.types import Step
from canter.envs.batches import Resources
from canter.envs.lookup import find_env
from canter.runners.actor import Actor, draw_keys
from canter.runners.collector import Collector
from canter.runners.host import HostRunner

TESTS = Path(__file__).parent
TOYS = str(TESTS / "toys.py")

_NETWORK = {"hidden": [16]}
_REPLAY = {
    "network": _NETWORK,
    "rollout": 4,
    "capacity": 2000,
    "batch_size": 32,
    "warmup_steps": 64,
    "updates_per_step": 0.5,
}
_ONE_STEP = {"network": _NETWORK, "rollout": 4, "minibatch_size": 16}
_PPO = {"network": _NETWORK, "rollout": 16, "minibatch_size": 32, "optimizer": "adam", "learning_rate": 5e-3}
_MODEL = {
    "latent_size": 16,
    "dynamics_hidden": [64],
    "head_hidden": [32],
    "consistency_coef": 1,
    "optimizer": "adam",
    "updates_per_step": 0.25,
    "final_learning_rate": 1e-4,  # at a constant rate the losses spike now and then, and a run can end in a spike
}
SMALL = {
    "ppo": _PPO,
    "appo": _PPO | {"recompute_advantages": False},
    "ppoc": _PPO | {"recompute_advantages": False},
    "a2c": _ONE_STEP | {"learning_rate": 1e-2},
    "vpg": _ONE_STEP | {"learning_rate": 1e-2},
    "impala": _ONE_STEP | {"learning_rate": 1e-2, "optimizer": "adam"},
    "acktr": _ONE_STEP,
    "sac": _REPLAY | {"critic_network": _NETWORK, "learning_rate": 5e-3},
    "dqn": _REPLAY | {"learning_rate": 5e-3},
    "efficientzero": _REPLAY | _MODEL | {"learning_rate": 5e-3, "simulations": 4, "candidates": 4, "unroll": 2},
}
"""Small settings for each algorithm. A line here puts an algorithm through the whole battery."""


def case(algo, *others):
    """PPO's relatives share nearly all its code, and EfficientZero is slow to compile, so they join the slow tests."""
    return pytest.param(algo, *others, marks=[] if algo in ("ppo", "sac", "dqn") else [pytest.mark.slow])


def small(algo, **changes):
    return merge(SMALL[algo], changes)


def train(env, algo="ppo", steps=256, agent=None, **settings):
    defaults = {"out": "run", "quiet": True, "evaluation": {"episodes": 0}}
    if not hasattr(env, "num_envs"):
        defaults["num_envs"] = 4
    return canter.train(env, algo, steps=steps, agent=small(algo, **agent or {}), **defaults | settings)


def stop_after(steps):
    """Callbacks that press Ctrl-C."""

    def interrupt(row, policy):
        if row["env_steps"] >= steps:
            signal.raise_signal(signal.SIGINT)

    return [interrupt]


def command(*arguments, start=False, **options):
    """`canter` in a new process."""
    line = [sys.executable, "-m", "canter", *map(str, arguments)]
    options |= {"env": os.environ | {"PYTHONPATH": str(TESTS)}, "text": True}
    if start:
        return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)
    return subprocess.run(line, capture_output=True, timeout=300, check=False, **options)


def write_config(path, env, algo="ppo", agent=None, **settings):
    config = {"env": env, "algo": algo, "num_envs": 4, "agent": small(algo, **agent or {}), **settings}
    Path(path).write_text(json.dumps(config))
    return path


def latest(run):
    return max(Path(run, "checkpoints").glob("step-*[0-9]"))


def saved(run, part):
    return safetensors.numpy.load_file(latest(run) / f"{part}.safetensors")


def status(run):
    return json.loads(Path(run, "status.json").read_text())


def assert_same(one, other):
    assert jax.tree.structure(one) == jax.tree.structure(other)
    for (path, mine), theirs in zip(jax.tree.leaves_with_path(one), jax.tree.leaves(other), strict=True):
        np.testing.assert_array_equal(mine, theirs, err_msg=jax.tree_util.keystr(path))


def make_env(env, count=4, sim=None, **kwargs):
    return find_env(env, kwargs, sim).make(count, Resources(1))


def make_agent(algo, env, **changes):
    agent = build(agent_class(algo), small(algo, **changes)).resolve(env.spec, env.num_envs)
    return agent, agent.init(env.spec, env.num_envs, np.random.default_rng(0))


@contextlib.contextmanager
def running(algo, env, **changes):
    with (
        contextlib.closing(env),
        contextlib.closing(HostRunner(env, *make_agent(algo, env, **changes), 0, False)) as runner,
    ):
        runner.restart_episodes()
        yield runner


def rollouts(env, policy, length, count=1, seed=0):
    collector, rng = Collector(env, Actor(policy, "sample")), np.random.default_rng(seed)
    collector.reset(seed)
    return [collector.collect(jax.tree.leaves(policy), draw_keys(rng, length)) for _ in range(count)]


def rows(text, rewards=None):
    """One slot's stream: F first, . plain, T terminated, L time limit, B both; lower case resets in the same step."""
    marks = np.array(list(text))[:, None]
    flags = [np.isin(marks, list(letters)) for letters in ("TBtb", "LBlb", "Ftlb")]
    reward = np.ones(marks.shape, np.float32) if rewards is None else np.array(rewards, np.float32)[:, None]
    return Step({}, reward, *flags, marks != "_")


def wait_for_new_rows(process, known=0):
    deadline, rows = time.monotonic() + 120, Path("run/metrics.jsonl")
    while not (rows.exists() and rows.read_bytes().count(b"\n") > known + 2):
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)
