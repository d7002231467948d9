"""Times one peer, in the peers' own environment, and prints the result as JSON. `common.peer` calls it."""

import datetime
import functools
import json
import re
import subprocess
import sys
import time
import timeit
from pathlib import Path
from typing import Any

import numpy as np

BEGAN = time.perf_counter()
DM_CONTROL = "FingerSpin-v1", "ReacherEasy-v1"


def report(steps: float, mean_return: float, window_is_full: bool) -> None:
    """For the race, which reads these lines as they come and stops the peer."""
    print("\nPROGRESS", json.dumps([steps, mean_return, bool(window_is_full)]), flush=True)


def envpool_stepping(task: str, envs: int, seconds: float, pinned: bool, batch: int) -> float:
    """Steps a second with random actions. With `batch` below `envs`, envpool runs asynchronously."""
    import envpool

    pool = envpool.make_gymnasium(
        task, num_envs=envs, batch_size=batch, num_threads=2, thread_affinity_offset=0 if pinned else -1
    )
    space = pool.action_space
    actions = np.random.default_rng(0).uniform(space.low, space.high, (100, batch, *space.shape))
    pool.async_reset()
    began, calls, steps = time.perf_counter(), 0, 0
    while time.perf_counter() - began < seconds:
        info = pool.recv()[-1]
        pool.send(actions[calls % 100], info["env_id"])
        calls, steps = calls + 1, steps + int((info["elapsed_step"] > 0).sum())
    return steps / (time.perf_counter() - began)


def register_brax() -> None:
    """rl_games' own wrapper calls functions that Brax has dropped, so this does its job, through DLPack."""
    import gymnasium
    import jax
    import torch
    from brax import envs
    from rl_games.common import env_configurations, ivecenv, vecenv

    class Brax(ivecenv.IVecEnv):
        def __init__(self, _: str, count: int, env_name: str, **kwargs: Any) -> None:
            self.env = envs.create(env_name, backend="spring", batch_size=count)
            self.advance = jax.jit(self.env.step)

        def reset(self) -> Any:
            self.state = jax.jit(self.env.reset)(jax.random.PRNGKey(0))
            return torch.from_dlpack(self.state.obs)

        def step(self, action: Any) -> Any:
            state = self.state = self.advance(self.state, jax.dlpack.from_dlpack(action.contiguous()))
            obs, reward, done, time_outs = map(
                torch.from_dlpack, (state.obs, state.reward, state.done, state.info["truncation"])
            )
            return obs, reward, done, {"time_outs": time_outs}

        def get_env_info(self) -> Any:
            observations = gymnasium.spaces.Box(-np.inf, np.inf, (self.env.observation_size,))
            return {
                "observation_space": observations,
                "action_space": gymnasium.spaces.Box(-1, 1, (self.env.action_size,)),
            }

    vecenv.register("CURRENT_BRAX", Brax)
    env_configurations.register("brax", {"vecenv_type": "CURRENT_BRAX"})


def run_rl_games(params: dict[str, Any]) -> list[list[float]]:
    """Steps, seconds and the mean return after each epoch."""
    rows = []
    from rl_games.common.algo_observer import AlgoObserver
    from rl_games.torch_runner import Runner

    class Timer(AlgoObserver):
        def after_init(self, algo: Any) -> None:
            self.returns = algo.game_rewards

        def after_print_stats(self, frame: int, epoch: int, seconds: float) -> None:
            rows.append([frame, time.perf_counter() - BEGAN, float(np.mean(self.returns.get_mean()))])
            report(frame, rows[-1][2], self.returns.current_size >= 100)

    runner = Runner(Timer())
    runner.load({"params": params})
    runner.run({"train": True})
    return rows


def rl_games_file(file: str, seed: int, epochs: int, threads: int, pinned: bool) -> list[list[float]]:
    """A file for envpool, by its path or by its name among those that rl_games ships. Only the CPU is asked for."""
    import rl_games
    import yaml

    params = yaml.safe_load(Path(rl_games.__path__[0], "configs", file).read_text())["params"]
    pool = {"env_type": "gymnasium", "seed": seed, "num_threads": 2, "thread_affinity_offset": 0 if pinned else -1}
    params["config"] |= {"device": "cpu", "max_epochs": epochs, "env_config": params["config"]["env_config"] | pool}
    return run_rl_games(params | {"seed": seed, "torch_threads": threads})


def rl_games_ppo(task: str, settings: dict[str, Any], epochs: int, threads: int, pinned: bool) -> list[list[float]]:
    """On envpool or, for `brax/NAME`, on Brax."""
    import torch

    pool = {"env_name": task, "env_type": "gymnasium", "num_threads": 2, "thread_affinity_offset": 0 if pinned else -1}
    env = {"env_name": "envpool", "env_config": pool, "device": "cpu"}
    if task.startswith("brax/"):
        register_brax()
        device = {"device": "cuda:0", "mixed_precision": True} if torch.cuda.is_available() else {"device": "cpu"}
        env = {"env_name": "brax", "env_config": {"env_name": task.removeprefix("brax/")}, **device}
    head = {"mu_activation": "None", "sigma_activation": "None", "mu_init": {"name": "default"}, "fixed_sigma": True}
    head["sigma_init"] = {"name": "const_initializer", "val": 0}
    mlp = {"units": settings["hidden"], "activation": "elu", "initializer": {"name": "default"}}
    network = {"name": "actor_critic", "separate": False, "space": {"continuous": head}, "mlp": mlp}
    if settings["memory"] != "none":
        network["rnn"] = {"name": settings["memory"], "units": 64, "layers": 1}
    normalizers = "normalize_input", "normalize_value", "normalize_advantage"
    config = dict.fromkeys((*normalizers, "value_bootstrap", "use_smooth_clamp", "truncate_grads"), True) | {
        "name": "benchmark",
        "reward_shaper": {"scale_value": settings["reward_scale"]},
        "gamma": 0.99,
        "tau": 0.95,
        "learning_rate": settings["learning_rate"],
        "lr_schedule": "adaptive",
        "kl_threshold": 0.008,
        "grad_norm": 1.0,
        "entropy_coef": 0.0,
        "e_clip": 0.2,
        "clip_value": False,
        "num_actors": settings["num_envs"],
        "horizon_length": settings["rollout"],
        "seq_length": min(16, settings["rollout"]),
        "minibatch_size": settings["minibatch_size"],
        "mini_epochs": 5,
        "critic_coef": settings["value_coef"],
        "bounds_loss_coef": settings["bounds_coef"],
        "max_epochs": epochs,
    }
    params = {"seed": 5, "algo": {"name": "a2c_continuous"}, "model": {"name": "continuous_a2c_logstd"}}
    return run_rl_games(params | {"network": network, "config": config | env, "torch_threads": threads})


def sample_factory(task: str, steps: int, flags: list[str]) -> list[list[float]]:
    """Steps and seconds from Sample Factory's own log, at the MuJoCo settings that it ships."""
    command = [sys.executable, "-m", "sf_examples.mujoco.train_mujoco", f"--env={task}", "--device=cpu", *flags]
    command += [f"--train_for_env_steps={steps}", "--train_dir=."]
    rows, process = [], subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    for line in process.stdout:
        if found := re.search(r"\[(\d{4}-[\d\- :]+,\d+)\].*Total num frames: (\d+)", line):
            rows.append([int(found[2]), datetime.datetime.fromisoformat(found[1]).timestamp()])
        if rows and (found := re.search(r"Avg episode reward: \[\(0, '(.*?)'", line)):
            report(rows[-1][0], float(found[1]), True)  # the mean of its last 100 episodes
    assert process.wait() == 0
    return rows


def single_from_envpool(task: str, seed: int) -> Any:
    """A dm_control task as one Gymnasium env. envpool steps it faster than dm_control itself would."""
    import envpool
    import gymnasium

    pool = envpool.make_gymnasium(task, num_envs=1, seed=seed)

    def flat(obs: Any) -> Any:
        parts = obs.values() if isinstance(obs, dict) else [obs]
        return np.concatenate([part.ravel() for part in parts], dtype=np.float32)

    class Single(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(-np.inf, np.inf, flat(pool.reset()[0]).shape)
        action_space = gymnasium.spaces.Box(-1, 1, pool.action_space.shape)

        def reset(self, **_: Any) -> Any:
            return flat(pool.reset()[0]), {}

        def step(self, action: Any) -> Any:
            obs, reward, terminated, truncated, _ = pool.step(action[None].astype(float))
            return flat(obs), reward.item(), terminated.item(), truncated.item(), {}

    return Single()


def baselines(
    library: str, algo: str, env: Any, settings: dict[str, Any], steps: int, threads: int
) -> list[tuple[float, float]]:
    """Steps and seconds of SB3 or SBX after each rollout.

    `env` is an id, a count and the class of vector env. As in the Zoo's files, `settings` may ask to `normalize`.
    """
    import importlib

    import torch
    from stable_baselines3.common import callbacks, env_util, vec_env

    torch.set_num_threads(threads)
    rows = []

    class Timer(callbacks.BaseCallback):
        def _on_step(self) -> bool:
            return True

        def _on_rollout_start(self) -> None:
            rows.append((self.num_timesteps, time.perf_counter()))
            if len(rows) % (1 if algo == "PPO" else 100) == 0:
                returns = [episode["r"] for episode in self.model.ep_info_buffer]
                report(self.num_timesteps, float(np.mean(returns or 0)), len(returns) >= 100)

    in_envpool = env[0] in DM_CONTROL
    make = functools.partial(single_from_envpool, env[0], settings["seed"]) if in_envpool else env[0]
    batch = env_util.make_vec_env(make, env[1], vec_env_cls=getattr(vec_env, env[2]))
    if settings.pop("normalize", False):
        batch = vec_env.VecNormalize(batch, gamma=settings["gamma"])
    if (network := settings.get("policy_kwargs", {})).get("activation_fn") == "relu":
        network["activation_fn"] = importlib.import_module("jax").nn.relu if library == "sbx" else torch.nn.ReLU
    getattr(importlib.import_module(library), algo)("MlpPolicy", batch, device="cpu", **settings).learn(steps, Timer())
    batch.close()
    return rows


def torch_nature_cnn(batch: int, repeats: int) -> float:
    """The least seconds for a gradient and an Adam step, over both memory layouts."""
    import torch
    from torch import nn

    times = []
    for layout in (torch.contiguous_format, torch.channels_last):
        layers = [
            nn.Conv2d(4, 32, 8, 4),
            nn.Conv2d(32, 64, 4, 2),
            nn.Conv2d(64, 64, 3),
            nn.Sequential(nn.Flatten(), nn.Linear(3136, 512)),
        ]
        net = nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU()))).to(memory_format=layout)
        optimizer, frames = (
            torch.optim.Adam(net.parameters()),
            torch.randint(256, (batch, 4, 84, 84), dtype=torch.uint8),
        )
        for _ in range(repeats):
            began = time.perf_counter()
            optimizer.zero_grad()
            net(frames.contiguous(memory_format=layout) / 255).square().mean().backward()
            optimizer.step()
            times.append(time.perf_counter() - began)
    return min(times)


def lightzero(threads: int, repeats: int) -> dict[str, float]:
    """The least seconds for a search of 8 envs and for an update, at LightZero's MuJoCo settings and Hopper's sizes.

    The update is given a ready batch, so the cost of its replay and its targets is left out.
    """
    import torch
    from ding.utils import deep_merge_dicts
    from easydict import EasyDict
    from lzero.policy.sampled_efficientzero import SampledEfficientZeroPolicy

    torch.set_num_threads(threads)
    model = {"model_type": "mlp", "observation_shape": 11, "action_space_size": 3, "continuous_action_space": True}
    settings = {"model": model | {"num_of_sampled_actions": 20}, "cuda": False, "device": "cpu", "on_policy": False}
    config = EasyDict(deep_merge_dicts(SampledEfficientZeroPolicy.default_config(), settings))
    policy, rng = SampledEfficientZeroPolicy(config, enable_field=["learn", "collect"]), np.random.default_rng(0)

    def draw(*shape: int) -> Any:
        return rng.uniform(-0.9, 0.9, shape).astype(np.float32)

    def search() -> None:
        policy._forward_collect(torch.from_numpy(draw(8, 11)), [None] * 8, 0.25, [-1] * 8, ready_env_id=np.arange(8))

    def update() -> None:
        ones = np.ones((256, 6), np.float32)
        batch = [draw(256, 6 * 11), draw(256, 5, 3), draw(256, 6, 20, 3), ones, None, ones[:, 0], None]
        policy._forward_learn([batch, [draw(256, 6), draw(256, 6), np.full((256, 6, 20), 0.05)]])

    return {job.__name__: min(timeit.repeat(job, number=1, repeat=repeats)) for job in (update, search)}


if __name__ == "__main__":
    print("\n" + json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
