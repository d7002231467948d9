"""Converts every file of rl_games in a folder, and runs each for two updates on a stand-in env with matching spaces.

    python benchmarks/rl_games_files.py FOLDER

Each keeps its networks, losses and schedules. Its batches are cut down to 2 envs, so that all fit in minutes.
"""

import argparse
import functools
import math
import tempfile
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import pettingzoo
from common import machine, record
from gymnasium import spaces

import canter
from canter.experiment.files import parse_yaml, read_yaml

ROLLOUT = 32


class StandIn(gymnasium.Env):
    """Random observations and rewards."""

    def __init__(self, observation_space: Any, action_space: Any) -> None:
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action: Any) -> Any:
        return self.observation_space.sample(), self.np_random.uniform(), self.np_random.uniform() < 0.1, False, {}


class StandInGame(pettingzoo.ParallelEnv):
    """`StandIn` for two players."""

    metadata, render_mode, possible_agents = {"name": "stand-in"}, None, ("a", "b")

    def __init__(self, *both: Any) -> None:
        self.inner = StandIn(*both)
        self.observation_space, self.action_space = (lambda _, space=space: space for space in both)

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self.agents = list(self.possible_agents)
        return tuple(dict.fromkeys(self.agents, part) for part in self.inner.reset(seed=seed))

    def step(self, actions: Any) -> Any:
        result = self.inner.step(None)
        self.agents = [] if result[2] else self.agents
        return tuple(dict.fromkeys(self.possible_agents, part) for part in result)


def stand_in(params: dict[str, Any]) -> Any:
    network, config = params["network"], params["config"]
    observation = spaces.Box(-1, 1, (12,))
    if network.get("cnn", {}).get("type") == "conv1d":
        observation = spaces.Box(-1, 1, (4, 30))
    elif "cnn" in network:
        observation = spaces.Box(0, 255, (6, 7, 4) if "self_play_config" in config else (44, 44, 4), np.uint8)
    if "central_value_config" in config:
        observation = spaces.Dict(obs=observation, states=spaces.Box(-1, 1, (20,)))
    actions = {"continuous": spaces.Box(-1, 1, (3,)), "multi_discrete": spaces.MultiDiscrete([2, 3])}
    action = actions.get(next(iter(network["space"])), spaces.Discrete(5))
    return functools.partial(StandInGame if "self_play_config" in config else StandIn, observation, action)


def run_twice(path: Path) -> dict[str, Any]:
    """The last row of metrics of the converted config."""
    config = parse_yaml(canter.convert(path), str(path))
    small = {"rollout": ROLLOUT, "minibatch_size": ROLLOUT}
    if config["algo"] == "sac":
        small = {"rollout": 1, "warmup_steps": 0, "batch_size": 64, "capacity": 1000, "updates_per_step": 0.5}
    elif "critic_epochs" in config["agent"]:
        small["critic_minibatch_size"] = ROLLOUT
    settings = {key: config[key] for key in ("algo", "overlap", "self_play") if key in config}
    settings |= {"agent": config["agent"] | small, "num_envs": 2, "steps": 2 * small["rollout"] + 1}
    with tempfile.TemporaryDirectory() as folder:
        env = stand_in(read_yaml(path)["params"])
        rows = canter.train(env, out=folder, quiet=True, evaluation={"episodes": 0}, **settings).metrics
    assert len(rows) >= 2
    assert math.isfinite(rows[-1]["gradient_norm"])
    return rows[-1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder, ran, refused = parser.parse_args().folder, 0, {}
    for path in sorted(folder.rglob("*.yaml")):
        try:
            run_twice(path)
            ran += 1
        except canter.CanterError as error:
            refused[path.relative_to(folder).as_posix()] = str(error).removeprefix(f"{path}: ")
    record("rl_games", {"case": "files", "ran": ran, "refused": refused, **machine()}, ("case",))
