"""Probe R: scores that do not mislead."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from helpers import make_agent, make_env, rows, train
from hypothesis import given
from hypothesis import strategies as st
from toys import Counter, Slider

from canter.experiment.evaluation import Evaluator
from canter.runners.episodes import EpisodeCounter, EpisodeWindow, Finished


@given(
    st.lists(st.tuples(st.integers(0, 6), st.sampled_from(["T", "L", ""])), min_size=1, max_size=8), st.integers(1, 7)
)
def test_episodes_add_up_across_rollouts_and_abandoned_ones_are_dropped(episodes, length):
    text = "".join("F" + "." * plain + ending for plain, ending in episodes) + "F"
    counter, returns = EpisodeCounter(1), []
    for start in range(0, len(text) - 1, length):
        part = text[start : start + length + 1]
        returns += counter.add(rows(part, [2] * len(part))).totals["episode_return"].tolist()
    assert returns == [2 * (plain + 1) for plain, ending in episodes if ending]


def test_the_window_holds_the_last_hundred():
    window = EpisodeWindow(4)
    for start in range(0, 250, 50):
        assert window.is_full == (start >= 100)
        window.add(Finished(np.zeros(50, int), {"score": np.arange(start, start + 50.0)}))
    assert window.mean("score") == np.arange(150, 250).mean()


class Unlucky(Slider):
    """Pays 1 a step. Odd slots fail at their second step, and even ones last to the time limit."""

    def reset(self, ids):
        pass

    def reward(self, action):
        return np.ones(self.sim.nsim)

    def terminated(self):
        return (np.arange(self.sim.nsim) % 2 == 1) & (self.sim.time > 1.5 * self.dt)


def test_half_of_4096_envs_fail_early():
    run = train(
        Unlucky,
        steps=250_000,
        num_envs=4096,
        agent={"rollout": 5, "minibatch_size": 20_480, "epochs": 1},
        stop_at_return=11.5,
        log_every=1,
    )
    assert {row["episode_return"] for row in run.metrics[3:]} == {(2 + 20) / 2}
    assert run.missed_return


def constant_reward(env):
    return gymnasium.wrappers.TransformReward(env, lambda _: 1.0)


def evaluate(env, episodes, **options):
    agent, state = make_agent("ppo", env)
    return Evaluator(env, agent.policy(state), 0, **options)(agent.policy(state), episodes).summary()


def test_evaluation_does_not_favour_short_episodes():
    env = make_env(
        SyncVectorEnv(
            [functools.partial(lambda length: constant_reward(Counter(length)), length) for length in (1, 100)]
        )
    )
    assert evaluate(env, 10)["mean_return"] == 50.5
    assert evaluate(env, 3, max_steps=40) == {
        "mean_return": 14,
        "std_return": pytest.approx(338**0.5),
        "episodes": 3,
        "mean_length": 14,
        "cut_off": 1,
    }


class Lives(gymnasium.Wrapper):
    """Ends an episode every two steps without ending the game, and clips rewards."""

    over = True

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed) if self.over or seed is not None else (self.unwrapped.observe(), {})

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.over = terminated or truncated
        return obs, min(reward, 1), terminated or self.unwrapped.age % 2 == 0, truncated, info


@pytest.mark.parametrize(("time_limit", "score"), [(100, 42), (3, 21)])
def test_a_game_of_three_lives_is_scored_whole_and_unclipped(time_limit, score):
    def game():
        env = gymnasium.wrappers.TimeLimit(gymnasium.wrappers.TransformReward(Counter(6), lambda _: 7.0), time_limit)
        return Lives(gymnasium.wrappers.RecordEpisodeStatistics(env))

    last = train(game, agent={"reward_scale": 0.1}, evaluation={"episodes": 2}).metrics[-1]
    assert (last["episode_return"], last["eval_return"]) == (score, score)
