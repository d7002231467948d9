"""What Canter assumes of envpool and ale-py."""

import contextlib
import ctypes.util
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import make_agent, make_env, rollouts

from canter import CanterError
from canter.core.stream import transitions
from canter.envs.batches import Resources
from canter.envs.lookup import find_env
from canter.replay.buffer import Replay
from canter.runners.episodes import EpisodeCounter


def play(env, length):
    with contextlib.closing(env):
        agent, state = make_agent("ppo", env, network={"convolution": "none", "hidden": []})
        return rollouts(env, agent.policy(state), length)[0]


def test_ales_stacks_are_rebuilt_from_single_frames():
    pytest.importorskip("ale_py")
    env = make_env("ALE/Pong-v5", 2, max_num_frames_per_episode=120)
    trajectory = play(env, 70)
    replay = Replay.create(env.spec, 2, 200, prioritized=False).add(trajectory, trajectory.steps.reward[1:])
    assert transitions(trajectory.steps).ended.any()
    np.testing.assert_array_equal(replay.observations(jnp.arange(71))["obs"], trajectory.steps.obs["obs"][:, 0])


def test_ales_rewards_are_raw():
    pytest.importorskip("ale_py")
    assert play(make_env("ALE/SpaceInvaders-v5", 2), 300).steps.reward.max() >= 5
    with pytest.raises(CanterError, match="hides the game's true score"):
        make_env("ALE/Pong-v5", reward_clipping=True)


def test_probe_r_envpools_lives_and_clipping_leave_the_score_whole():
    pytest.importorskip("envpool")
    steps = play(make_env("SpaceInvaders-v5", 2, episodic_life=True, reward_clip=True), 1200).steps
    games = EpisodeCounter(2).add(steps).totals["episode_return"]
    assert steps.reward.max() == 1
    assert 0 < 3 * len(games) <= transitions(steps).ended.sum()
    assert (games % 5 == 0).all()
    assert games.sum() > 2 * steps.reward.sum()


def test_probe_q_envpool_is_told_its_threads():
    pytest.importorskip("envpool")
    with contextlib.closing(find_env("CartPole-v1", {}, "envpool").make(8, Resources(3))) as env:
        assert env.env.spec.num_threads == 3


def test_envpools_full_pool_is_built_once(monkeypatch):
    envpool = pytest.importorskip("envpool")
    sizes, make = [], envpool.make_gymnasium
    monkeypatch.setattr(
        envpool, "make_gymnasium", lambda name, **given: sizes.append(given["num_envs"]) or make(name, **given)
    )
    assert play(make_env("CartPole-v1", 8, "envpool"), 3).steps.reward.shape == (4, 8)
    assert sizes == [1, 8]


@pytest.mark.parametrize(
    ("key", "option"), [("seed", "--seed"), ("batch_size", "--num-envs"), ("num_envs", "--num-envs")]
)
def test_envpool_refuses_what_the_run_sets(key, option):
    pytest.importorskip("envpool")
    with pytest.raises(CanterError, match=f"Use {option}, not env_kwargs.{key}"):
        find_env("CartPole-v1", {key: 4}, "envpool").make(8, Resources(1))


@pytest.mark.skipif(sys.platform == "linux" and not ctypes.util.find_library("Qt5Gui"), reason="needs Qt 5")
def test_procgen():
    pytest.importorskip("envpool")
    assert play(make_env("CoinrunEasy-v0", 2), 5).steps.obs["obs"].std() > 10
