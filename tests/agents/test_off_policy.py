"""Probe S for SAC and DQN: one update of each option against a worked example.

The networks have no hidden layer and see zeros, so each output is its bias.
With SGD, an update moves it by its gradient.
"""

import dataclasses

import equinox as eqx
import jax
import numpy as np
import pytest
from gymnasium import spaces
from helpers import make_agent, make_env, running, train
from scipy import special, stats
from toys import Guess, Strict, box

from canter import CanterError
from canter.core.types import Percept
from canter.nets.layers import Linear
from canter.replay.buffer import Batch

KEY = np.zeros(2, np.uint32)
BARE = {"network": {"hidden": []}, "optimizer": "sgd", "learning_rate": 0.1, "final_learning_rate": None}


def with_outputs(critics, *biases, slope=0.0):
    """Each member gives its `biases`, plus `slope` times a continuous action."""
    heads = [
        Linear(np.full_like(head.weight, slope), np.float32(bias))
        for (_, head), bias in zip(critics.members, biases, strict=True)
    ]
    return eqx.tree_at(lambda critics: [head for _, head in critics.members], critics, heads)


def batch(action, mask=None, discount=0.5):
    """A transition with reward 1, and a masked one."""
    obs = {"obs": np.zeros((2, 2), np.float32)} | (
        {} if mask is None else {"action_mask": np.array([mask, mask], bool)}
    )
    return Batch(
        obs, np.float32([[action], [0]]), np.float32([1, 1e6]), np.float32([discount, 1]), obs, np.array([True, False])
    )


def dqn_update(online, target, transitions, weight=1.0, updates=0, **options):
    agent, state = make_agent(
        "dqn", make_env(lambda: Strict(box(2), spaces.Discrete(3))), **BARE | {"dueling": False} | options
    )
    networks = state.learner.networks
    networks = networks._replace(
        online=with_outputs(networks.online, online), target=with_outputs(networks.target, target)
    )
    learner = dataclasses.replace(state.learner, networks=networks, updates=np.uint32(updates))
    networks, _, errors, _ = agent.update(learner, transitions, np.float32([weight, 1]), KEY)
    return networks.online.members[0][1].bias, networks.target.members[0][1].bias, errors[0]


@pytest.mark.parametrize(
    ("options", "transitions", "target"),
    [
        ({"double": False}, batch(0), 1 + 0.5 * 8),
        ({"double": True}, batch(0), 1 + 0.5 * 6),
        ({"double": False}, batch(0, mask=[1, 0, 0]), 1 + 0.5 * 4),
        ({"double": True}, batch(0, mask=[1, 1, 0]), 1 + 0.5 * 8),
        ({}, batch(0, discount=0), 1),
    ],
)
def test_dqn_targets(options, transitions, target):
    online, _, error = dqn_update([0, 1, 2], [4, 8, 6], transitions, **options)
    assert (*online, error) == pytest.approx((0.1 * target, 1, 2, target))


def test_dqn_importance_weights_scale_the_step_but_not_the_priority():
    online, _, error = dqn_update([0, 1, 2], [4, 8, 6], batch(0), weight=0.25)
    assert (online[0], error) == pytest.approx((0.1, 4))


def test_dueling_subtracts_the_mean_advantage():
    online, _, error = dqn_update([5, 0, 1, 2], [3, 0, 0, 6], batch(0), dueling=True)  # values 4, 5, 6 and 1, 1, 7
    assert error == pytest.approx(1 + 0.5 * 7 - 4)
    assert online == pytest.approx(np.array([5, 0, 1, 2]) + 0.05 * np.array([1, 2 / 3, -1 / 3, -1 / 3]), abs=1e-6)


def test_quantiles_take_the_quantile_huber_step():
    online, _, _ = dqn_update([1.5, 2, 0, 0, 0, 0], [0, 8, 0, 0, 0, 0], batch(0), quantiles=2)  # targets 1 and 5
    pulls = np.array([0.75 * -0.5 + 0.25 * 1, 0.25 * -1 + 0.75 * 1]) / 4
    assert online[:2] == pytest.approx([1.5, 2] + 0.1 * pulls)


@pytest.mark.parametrize(
    ("options", "updates", "expected"),
    [
        ({"target_rate": 0.25}, 0, 6.25),
        ({"target_rate": 1, "target_every": 3}, 1, 8),
        ({"target_rate": 1, "target_every": 3}, 2, 1),
    ],
)
def test_the_target_network_follows(options, updates, expected):
    assert dqn_update([0, 1, 2], [4, 8, 6], batch(0), updates=updates, **options)[1][1] == pytest.approx(expected)


def sac_update(space, online, targets, transitions, updates=0, slope=0.0, **options):
    options = (
        BARE | {"critic_network": {"hidden": []}, "temperature": 0.2, "pessimism": 1, "critics": len(online)} | options
    )
    agent, state = make_agent("sac", make_env(lambda: Strict(box(2), space)), **options)
    before = state.learner.networks
    before = before._replace(
        critics=with_outputs(before.critics, *online, slope=slope),
        targets=with_outputs(before.targets, *targets, slope=slope),
    )
    learner = dataclasses.replace(state.learner, networks=before, updates=np.uint32(updates))
    return before, agent.update(learner, transitions, np.ones(2, np.float32), KEY)[0]


def biases(critics):
    return np.array([head.bias for _, head in critics.members])


@pytest.mark.parametrize(
    ("targets", "options", "combined"),
    [([[2], [6]], {}, 2), ([[2], [6]], {"pessimism": 0}, 4), ([[2], [6], [3]], {}, (2 + 2 + 3) / 3), ([[5]], {}, 5)],
)
def test_continuous_sac(targets, options, combined):
    before, after = sac_update(box(1, limit=1), [[0]] * len(targets), targets, batch(0.0), slope=2.0, **options)
    next_sample, sample = 0.85 * np.asarray(jax.random.normal(KEY, (2, 2, 1)))[:, 0, 0]

    def log_prob(sample):
        return stats.norm.logpdf(sample, 0, 0.85) - np.log(1 - np.tanh(sample) ** 2)

    target = 1 + 0.5 * (combined + 2 * np.tanh(next_sample) - 0.2 * log_prob(next_sample))
    assert biases(after.critics)[:, 0] == pytest.approx([0.1 * target] * len(targets), abs=1e-5)
    mean_gradient = 0.2 * 2 * np.tanh(sample) - 2 * (1 - np.tanh(sample) ** 2)
    assert after.actor.head.linear.bias[0] == pytest.approx(-0.1 * mean_gradient, abs=1e-5)
    assert after.log_temperature - before.log_temperature == pytest.approx(
        1e-3 * np.sign(log_prob(sample) - 0.5), abs=1e-6
    )


def test_discrete_sac_takes_the_expectation_over_legal_actions():
    before, after = sac_update(
        spaces.Discrete(3), [[1, 3, 9], [2, 2, 9]], [[2, 6, 99], [4, 4, 99]], batch(0, mask=[1, 1, 0])
    )
    target = 1 + 0.5 * ((2 + 4) / 2 + 0.2 * np.log(2))
    values = biases(after.critics)
    assert values[:, 0] == pytest.approx([1 + 0.1 * (target - 1), 2 + 0.1 * (target - 2)])
    lowest = values.min(0)[:2]
    assert after.actor.head.linear.bias == pytest.approx(
        [*(0.1 * special.softmax([0, 0]) * (lowest - lowest.mean())), 0], abs=1e-6
    )
    assert after.log_temperature < before.log_temperature


def test_distributional_sac_moves_each_quantile():
    _, after = sac_update(
        spaces.Discrete(1), [[1.5, 2]] * 2, [[0, 8], [1, 9]], batch(0), quantiles=2
    )  # targets 1 and 5
    assert biases(after.critics)[0] == pytest.approx(
        [1.5, 2] + 0.1 * np.array([0.75 * -0.5 + 0.25 * 1, 0.25 * -1 + 0.75 * 1]) / 4
    )


@pytest.mark.parametrize(
    ("updates", "options", "actor_moves", "temperature_moves"),
    [(1, {}, False, False), (2, {"learn_temperature": False}, True, False)],
)
def test_the_actor_waits_its_turn_and_a_fixed_temperature_stays(updates, options, actor_moves, temperature_moves):
    before, after = sac_update(box(1, limit=1), [[0], [0]], [[0], [0]], batch(0.0), updates, slope=2.0, **options)
    assert (after.actor.head.linear.bias != before.actor.head.linear.bias).any() == actor_moves
    assert (after.log_temperature != before.log_temperature) == temperature_moves


def test_any_update_ratio_is_met_after_the_warm_up():
    with running("dqn", make_env(Guess, length=-1), updates_per_step=0.3, warmup_steps=160) as runner:
        for iteration in range(1, 31):
            runner.advance(0.0)
            assert runner.diagnostics()["updates"] == pytest.approx(max(0, iteration - 10) * 16 * 0.3, abs=1.001)


def test_replay_is_updated_in_place():
    with running("dqn", make_env(Guess), prioritized=True) as runner:
        addresses = set()
        for _ in range(12):
            runner.advance(0.0)
            addresses.add(runner.state.replay.rows.obs["obs"].unsafe_buffer_pointer())
        assert len(addresses) == 1


@pytest.mark.parametrize(
    ("algo", "options"),
    [
        ("dqn", {"prioritized": True, "quantiles": 8}),
        ("dqn", {"double": False, "dueling": False, "n_step": 1}),
        ("sac", {"quantiles": 8, "critics": 3, "network": {"d2rl": True, "norm": "layer", "hidden": [8, 8]}}),
    ],
)
def test_options_learn_together(algo, options):
    assert (
        train(Guess, algo, 3000, options | {"gamma": 0.5}, evaluation={"episodes": 8}).metrics[-1]["eval_return"] == 4
    )


@pytest.mark.parametrize(
    ("algo", "observation", "action", "options", "message"),
    [
        ("sac", box(2), spaces.MultiDiscrete([2, 2]), {}, "one Discrete action"),
        ("dqn", box(2), box(1, limit=1), {}, "Use --algo sac"),
        ("dqn", box(2), spaces.Discrete(2), {"memory": "gru"}, "cannot train memory"),
        ("dqn", spaces.Dict(a=box(1), critic=box(1)), spaces.Discrete(2), {}, "no separate critic"),
        ("sac", box(2), spaces.Discrete(2), {"prioritized": True}, "two ways to sample"),
        ("dqn", box(2), spaces.Discrete(2), {"capacity": 10}, "Raise it to 44"),
        (
            "dqn",
            box(10_000),
            spaces.Discrete(2),
            {"capacity": 1e9},
            r"needs 40,01\d\.\d GB.*rows of 40,011 bytes \(agent.capacity\)",
        ),
    ],
)
def test_what_cannot_run_is_refused_before_anything_is_written(algo, observation, action, options, message, tmp_path):
    with pytest.raises(CanterError, match=message):
        train(lambda: Strict(observation, action), algo, agent=options)
    assert not list(tmp_path.iterdir())


def test_the_update_ratio_falls_by_equal_factors():
    with running("dqn", make_env(Guess), updates_per_step=2, final_updates_per_step=0.125, warmup_steps=0) as runner:
        counts = [0]
        for progress in (0.0, 0.5, 1.0):
            runner.advance(progress)
            counts.append(runner.diagnostics()["updates"])
    assert np.diff(counts) == pytest.approx([32, 8, 2], abs=1)


@pytest.mark.parametrize(("progress", "cost"), [(0, 0), (0.5, 1.5), (1, 3)])
def test_the_step_cost_reaches_rows_that_are_already_stored(progress, cost):
    options = {"n_step": 2, "gamma": 0.5, "normalize_rewards": False, "final_step_cost": 3}
    with running("dqn", make_env(Guess), **options) as runner:
        runner.advance(0.0)
        learner, replay = runner.state
        learner = dataclasses.replace(learner, clock=learner.clock._replace(progress=np.float32(progress)))
        first = np.zeros(1, np.int32)
        reward = runner.agent.read(learner, replay, first, np.zeros((2, 2), np.uint32)).reward
        assert reward[0] == pytest.approx((np.asarray(replay.rows.reward[:2]) - cost) @ [1, 0.5])


@pytest.mark.parametrize(("progress", "share"), [(0, 1), (0.5, 0.6), (1, 0.2)])
def test_exploration_narrows_the_sampled_actions(progress, share):
    agent, state = make_agent("sac", make_env(lambda: Strict(box(2), box(1, limit=1))), final_exploration=0.2)
    learner = dataclasses.replace(state.learner, clock=state.learner.clock._replace(progress=np.float32(progress)))
    percept = Percept({"obs": np.zeros((4000, 2), np.float32)}, np.zeros(4000, bool), np.zeros(4000, np.float32))
    action = agent.policy(state._replace(learner=learner))(None, percept, KEY, "sample").action
    assert np.arctanh(action).std() == pytest.approx(0.85 * share, rel=0.04)
