import dataclasses
import functools

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from helpers import assert_same, make_agent, make_env, rollouts
from hypothesis import given
from hypothesis import strategies as st
from toys import Counter, Strict

from canter.core.stream import transitions
from canter.replay import segments
from canter.replay.buffer import Replay
from canter.replay.priorities import DEPTH, SumTree

add = jax.jit(lambda replay, trajectory: replay.add(trajectory, trajectory.steps.reward[1:]))
LENGTHS = (1, 2, 5)


def collect(env, count, seed=0):
    agent, state = make_agent("dqn", env)
    return rollouts(env, agent.policy(state), 3, count, seed)


def filled(env, capacity, trajectories, prioritized=False):
    return functools.reduce(add, trajectories, Replay.create(env.spec, env.num_envs, capacity, prioritized))


def counters(mode, truncates):
    return make_env(
        SyncVectorEnv([functools.partial(Counter, length, truncates) for length in LENGTHS], autoreset_mode=mode)
    )


@pytest.mark.parametrize("truncates", [False, True])
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_n_step_returns_stop_at_endings_and_at_the_newest_row_after_wrapping(mode, truncates):
    env = counters(mode, truncates)
    trajectories = collect(env, 20)
    replay = filled(env, 60, trajectories)
    batch, newest = jax.device_get(replay.n_step(jnp.arange(60), 3, 0.9)), trajectories[-1].steps.obs["obs"][-1]
    assert batch.valid.reshape(3, 20).sum(1).tolist() == pytest.approx(
        [20 * length / (length + 1) for length in LENGTHS], abs=2
    )
    for row in np.flatnonzero(batch.valid):
        (episode, age), slot = batch.obs["obs"][row], row // 20
        end = min(age + 3, newest[slot, 1] if episode == newest[slot, 0] else LENGTHS[slot])
        assert batch.next_obs["obs"][row].tolist() == [episode, end]
        assert batch.reward[row] == pytest.approx(
            sum(0.9**index * reward for index, reward in enumerate(np.arange(age, end) + 1))
        )
        assert batch.discount[row] == pytest.approx(0 if end == LENGTHS[slot] and not truncates else 0.9 ** (end - age))


def test_restarted_episodes_do_not_become_the_outcome_of_the_last_step():
    env = make_env(Counter, 1, length=100)
    batch = filled(env, 30, collect(env, 1) + collect(env, 1)).n_step(jnp.arange(30), 1, 1.0)
    assert batch.next_obs["obs"][batch.valid, 1].tolist() == [1, 2, 3, 1, 2, 3]


@pytest.mark.parametrize("padding", ["reset", "zero"])
def test_frames_are_stored_once_and_stacked_as_the_env_did(padding):
    pixels = gymnasium.spaces.Box(0, 255, (4, 4), np.uint8)
    env = make_env(
        lambda: gymnasium.wrappers.FrameStackObservation(
            Strict(pixels, gymnasium.spaces.Discrete(2)), 3, padding_type=padding
        ),
        2,
    )
    trajectories = collect(env, 11)
    replay, seen = filled(env, 40, trajectories), set()
    for steps in (trajectory.steps for trajectory in trajectories):
        seen |= {
            steps.obs["obs"][time : time + 2, slot].tobytes() for time, slot in np.argwhere(transitions(steps).valid)
        }
    batch = jax.device_get(replay.n_step(jnp.arange(40), 1, 1.0))
    assert (replay.rows.obs["obs"].shape, replay.rows.obs["obs"].dtype) == ((40, 4, 4), np.uint8)
    assert batch.valid.sum() >= 26
    assert {
        np.stack([batch.obs["obs"][row], batch.next_obs["obs"][row]]).tobytes() for row in np.flatnonzero(batch.valid)
    } <= seen


@pytest.mark.parametrize(("recency", "count"), [(0.0, 3), (0.0, 20), (1.0, 20)])
def test_rows_are_drawn_by_their_age(recency, count):
    env = make_env(Counter, 2, length=1000)
    replay, stored = filled(env, 22, collect(env, count)), min(3 * count, 10)
    index, weight = replay.sample(jax.random.key(0), 40_000, recency)
    places = np.asarray(replay.rows.obs["obs"][index, 1], int) - (3 * count - stored)
    np.testing.assert_allclose(
        np.bincount(places) / 40_000, np.diff(np.linspace(0, 1, stored + 1) ** (1 + recency)), atol=0.01
    )
    assert (weight == 1).all()


def test_priorities_set_the_chances_and_the_weights():
    env = make_env(Counter, 1, length=2)
    replay = filled(env, 30, collect(env, 2), prioritized=True)
    replay = dataclasses.replace(replay, priorities=replay.priorities.set(jnp.array([0, 3]), jnp.array([4.0, 2.0])))
    index, weight = jax.device_get(replay.sample(jax.random.key(0), 40_000, importance=0.5))
    np.testing.assert_allclose(np.bincount(index) / 40_000, np.array([4, 1, 0, 2, 1]) / 8, atol=0.01)
    assert [weight[index == row][0] for row in (0, 1, 3)] == pytest.approx([0.5, 1, 0.5**0.5])
    assert replay.priorities.largest == 4


@given(st.integers(0, 999))
def test_the_tree_never_picks_an_empty_row(seed):
    rng = np.random.default_rng(seed)
    priorities = np.where(rng.random(200) < 0.1, 10 ** rng.uniform(-6, 6, 200), 0).astype(np.float32)
    tree = jax.jit(SumTree.set)(SumTree.create(200), np.arange(200), priorities)
    index, found = jax.jit(SumTree.find)(tree, rng.choice(np.float32([0, 0.5, 1 - 2**-23]), (DEPTH, 64)))
    assert (found > 0).all()
    assert (found == priorities[index]).all()
    assert tree.levels[0].sum() == pytest.approx(priorities.sum(), rel=1e-5)


def test_segments_rebuild_the_buffer():
    env = counters(AutoresetMode.SAME_STEP, True)
    replay, rebuilt, start = filled(env, 60, []), filled(env, 60, []), np.zeros(3, np.int32)
    for number, trajectory in enumerate(collect(env, 20)):
        replay = add(replay, trajectory)
        if number in (0, 1, 3, 17, 19):
            rebuilt, start = segments.insert(rebuilt, segments.extract(replay, start)), np.array(replay.head)
            assert_same(rebuilt.rows, replay.rows)
