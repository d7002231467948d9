"""What every adapter must do. A line in `ADAPTERS` puts a new one through it."""

import contextlib
import functools

import gymnasium
import jax
import mujoco
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from helpers import make_agent, make_env, rollouts
from toys import Counter, Sign, Slider

from canter import CanterError
from canter.core.stream import transitions
from canter.runners.episodes import EpisodeCounter


def vector(mode, name="Pendulum-v1"):
    return lambda: gymnasium.make_vec(name, 3, "sync", vector_kwargs={"autoreset_mode": mode})


ADAPTERS = {
    "mujoco": ("InvertedPendulum-v5", None, {}, None),
    "own robot": (Slider, None, {}, None),
    "serial": ("CartPole-v1", "serial", {}, None),
    "workers": ("CartPole-v1", "workers", {}, None),
    **{mode.value: (vector(mode), None, {}, None) for mode in AutoresetMode},
    "numpy vector": (lambda: gymnasium.make_vec("CartPole-v1", 3, "vector_entry_point"), None, {}, None),
    "envpool dm_control": ("CheetahRun-v1", None, {"max_episode_steps": 50}, "envpool"),
    "envpool Box2D": ("LunarLander-v3", "envpool", {}, "envpool"),
    "envpool MiniGrid": ("MiniGrid-Empty-Random-5x5-v0", "envpool", {}, "envpool"),
    "envpool Atari": ("Pong-v5", None, {"max_episode_steps": 50}, "envpool"),
    "ale": ("ALE/Pong-v5", None, {"max_num_frames_per_episode": 300}, "ale_py"),
    "own jax": (Sign, None, {}, None),
    "playground": ("playground/CartpoleBalance", None, {"episode_length": 50}, "mujoco_playground"),
    "brax": ("brax/reacher", None, {"max_episode_steps": 50}, "brax"),
    "gymnax": ("CartPole-v1", "gymnax", {}, "gymnax"),
    "bullet": ("HopperBulletEnv-v0", None, {}, "pybullet_envs_gymnasium"),
}


@pytest.mark.parametrize("name", ADAPTERS)
def test_contract(name):
    source, sim, kwargs, package = ADAPTERS[name]
    if package:
        pytest.importorskip(package)
    if name == "brax" and not mujoco.__version__.startswith("3."):
        with pytest.raises(CanterError, match="do not load on MuJoCo 4"):
            make_env(source)
        return
    with contextlib.closing(make_env(source, 3, sim, **kwargs)) as env:
        agent, state = make_agent("ppo", env, network={"convolution": "none"})
        same, again, other = (rollouts(env, agent.policy(state), 230, seed=seed)[0].steps for seed in (0, 0, 1))
    flow = transitions(same)
    ended = same.terminated | same.truncated
    assert same.first[0].all()
    assert flow.ended.any(0).all()
    assert (same.first[1:] == (ended[1:] if env.spec.same_step else ended[:-1])).all()
    assert EpisodeCounter(3).add(same).totals["episode_length"].sum() <= flow.valid.sum()

    def streams(steps):
        return {b"".join(obs[:, slot].tobytes() for obs in jax.tree.leaves(steps.obs)) for slot in range(3)}

    if name not in ("own robot", "bullet"):  # these two carry state of their own from one reset to the next
        assert streams(same) == streams(again)
    assert len(streams(same) | streams(other)) == 6


@pytest.mark.parametrize("reuses_array", [False, True])
@pytest.mark.parametrize("truncates", [False, True])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_probe_b_every_mode_gives_the_same_transitions(mode, truncates, reuses_array):
    members = [functools.partial(Counter, length, truncates, reuses_array) for length in (1, 2, 3)]
    check_counter_transitions(SyncVectorEnv(members, autoreset_mode=mode, copy=False), truncates)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_probe_b_in_gymnasiums_own_processes(mode):
    members = [functools.partial(Counter, length, True) for length in (1, 2, 3)]
    with contextlib.closing(AsyncVectorEnv(members, autoreset_mode=mode, context="spawn")) as env:
        check_counter_transitions(env, True)


def check_counter_transitions(vector_env, truncates):
    env, found = make_env(vector_env), [[], [], []]
    agent, state = make_agent("ppo", env)
    for trajectory in rollouts(env, agent.policy(state), 3, count=6):  # so that endings fall on last rows too
        steps = trajectory.steps
        flow = transitions(steps)
        for time, slot in np.argwhere(flow.valid):
            outcome = (steps.final_obs if flow.replaced[time, slot] else steps.obs)["obs"][time + 1, slot]
            found[slot].append(
                (*steps.obs["obs"][time, slot], *outcome, steps.reward[time + 1, slot], flow.terminal[time, slot])
            )
    for slot, length in enumerate((1, 2, 3)):
        expected = [
            (episode, age, episode, age + 1, age + 1, age + 1 == length and not truncates)
            for episode in range(9)
            for age in range(length)
        ]
        assert found[slot][:9] == expected[:9]
