"""The search on a known model, and the targets against slow loops. The battery covers the rest."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from helpers import make_agent, make_env, rollouts, train
from hypothesis import given
from hypothesis import strategies as st
from toys import Counter, Strict, box

import canter
from canter.nets.world_model import WorldModel
from canter.ops.search import Node, Search
from canter.ops.supports import compress, expand
from canter.replay.buffer import Replay
from canter.replay.unrolls import unroll, value_prefixes

CODE = jnp.array([2.0, 0.0, 1.0])


def lock(depth, open_):
    candidates = jnp.broadcast_to(jnp.arange(3.0)[None, :, None], (len(depth), 3, 1))
    return Node((depth, open_), jnp.zeros(len(depth)), candidates, jnp.zeros((len(depth), 3)))


def turn(state, action):
    """The three digits of `CODE` pay 1. Starting with a 0 pays 0.1 at once, and nothing more."""
    (depth, open_), digit = state, action[:, 0]
    open_ &= (depth < 3) & (digit == CODE[jnp.minimum(depth, 2)])
    return 1.0 * (open_ & (depth == 2)) + 0.1 * ((depth == 0) & (digit == 0)), lock(depth + 1, open_)


@pytest.mark.parametrize("kind", ["gumbel", "puct"])
@pytest.mark.parametrize(("simulations", "best"), [(3, 0), (400, 2)])
def test_with_a_known_model_a_deep_search_passes_over_the_bait(kind, simulations, best):
    search = Search(kind, simulations, 0.99, 1.0, 1.0, 1.0)
    root = lock(jnp.zeros(2, jnp.int32), jnp.ones(2, bool))
    found = jax.jit(lambda key: search(root, turn, key, explores=False))(jax.random.PRNGKey(0))
    assert found.action[:, 0].tolist() == found.weights.argmax(-1).tolist() == [best, best]


@pytest.mark.parametrize("period", [1, 2, 5])
def test_prefixes_turn_back_into_rewards_across_resets(period):
    env = make_env(Counter, discrete=False)
    model = make_agent("efficientzero", env, prefix_steps=period, unroll=5)[1].learner.networks.model
    rewards = np.random.default_rng(0).normal(size=(12, 3)).astype(np.float32)
    prefixes, state = value_prefixes(rewards, period), model.start(jnp.ones((3, 16)))
    for step, prefix in enumerate(prefixes):
        np.testing.assert_allclose(prefix, rewards[step - step % period : step + 1].sum(0), atol=1e-5)
        blank = WorldModel.advance(model, state._replace(memory=0 * state.memory), jnp.ones((3, 1)))[1]
        exact = Overridden(model, prefix)
        reward, state = WorldModel.imagine(exact, state, jnp.ones((3, 1)))
        np.testing.assert_allclose(reward, rewards[step], atol=1e-5)
        assert np.array_equal(exact.features, blank) == (step % period == 0)


@dataclasses.dataclass
class Overridden:
    """A model whose prefix head is always right."""

    model: WorldModel
    answer: np.ndarray

    def advance(self, state, action):
        return self.model.advance(state, action)

    def prefix(self, features):
        self.features = features
        return self.answer


@given(st.floats(-1e5, 1e5))
def test_expand_undoes_compress(value):
    assert float(expand(compress(jnp.float32(value)))) == pytest.approx(value, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("truncates", [False, True])
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_probe_a_unrolls_bootstrap_at_time_limits_and_stand_still_after_terminations(mode, truncates):
    env = make_env(SyncVectorEnv([functools.partial(Counter, 4, truncates)], autoreset_mode=mode))
    agent, state = make_agent("dqn", env)
    trajectory = rollouts(env, agent.policy(state), 9)[0]
    trajectory = trajectory._replace(extras=trajectory.steps.obs["obs"][:-1])
    replay = Replay.create(env.spec, 1, 20, False, 2).add(trajectory, trajectory.steps.reward[1:])
    batch = jax.device_get(unroll(replay, jnp.arange(5), 3, 2, 0.9))
    assert batch.valid.tolist() == [True] * 4 + [False]
    for start in range(4):
        for offset, age in enumerate(range(start, start + 4)):
            at, paid = (offset, start), range(age + 1, min(age + 2, 4) + 1)
            assert (batch.acted[at], batch.known[at]) == (age < 4, age < 4 or not truncates)
            assert batch.reward[at] == pytest.approx(sum(0.9**later * reward for later, reward in enumerate(paid)))
            assert batch.discount[at] == pytest.approx(0.9 ** len(paid) * (truncates or age + 2 < 4))
            assert (batch.obs["obs"][at][1], batch.next_obs["obs"][at][1]) == (min(age, 4), min(age + 2, 4))
            assert batch.extras[at][1] == age * (age < 4)


class Masked(Strict):
    """Only odd choices are legal."""

    def action_masks(self):
        return np.arange(self.action_space.n) % 2 == 1

    def step(self, action):
        assert action % 2 == 1
        return super().step(action)


@pytest.mark.slow
@pytest.mark.parametrize(("search", "choices", "ratio"), [("puct", 4, 0), ("gumbel", 40, 1)])
def test_probe_j_no_illegal_action_whether_all_are_listed_or_some_are_sampled(search, choices, ratio):
    env = functools.partial(Masked, box(2), spaces.Discrete(choices))
    policy = train(env, "efficientzero", agent={"search": search, "reanalyze_ratio": ratio}).policy
    masks, obs = np.eye(choices, dtype=bool)[[1, 3]], np.zeros((2, 2))
    for options in ({}, {"deterministic": False}, {"search": False}):
        assert policy.predict(obs, action_masks=masks, **options)[0].tolist() == [1, 3]


@pytest.mark.slow
def test_predict_searches_unless_told_not_to_and_a_batch_changes_nothing():
    space = spaces.Dict(push=box(2, limit=2), pick=spaces.MultiDiscrete([2, 3]))
    train(
        lambda: Strict(box(2), space),
        "efficientzero",
        400,
        {"least_value_span": 1e-6},
    )
    policy, obs = canter.load("run"), np.random.default_rng(0).normal(size=(8, 2))
    searched, direct = (policy.predict(obs, search=search)[0]["push"] for search in (True, False))
    assert np.abs(searched - direct).max() > 0.1
    np.testing.assert_allclose([policy.predict(row)[0]["push"] for row in obs], searched, atol=1e-5)
