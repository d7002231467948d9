"""Probe S for PPO: each term of the loss against a worked example, and each option in use."""

import dataclasses

import equinox as eqx
import jax
import numpy as np
import optax
import pytest
from helpers import assert_same, make_agent, make_env, rollouts, saved, train
from scipy import stats
from toys import Guess

import canter
from canter import CanterError
from canter.agents.actor_critic import Carries
from canter.agents.ppo import PPO
from canter.agents.samples import Samples
from canter.core.types import Clock
from canter.nets.layers import Linear
from canter.nets.trunk import Inputs
from canter.ops.distributions import Gaussian, Hybrid

# Three samples, the last masked. The policy is N(1.5, 0.5) and the value is 2, whatever the observation.
ACTION, ADVANTAGE, TARGET = np.array([1.4, 0.2]), np.array([1.0, -2.0]), np.array([3.0, 1.0])
RATIO = stats.norm.pdf(ACTION, 1.5, 0.5) / stats.norm.pdf(ACTION, 1, 1)  # 2.12 and 0.094
CLIPPED = -(1.2 * 1 + 0.8 * -2) / 2
VALUE = 0.5 * (1 + 1) / 2
SMOOTH = 0.8 + 0.4 / (1 + np.exp(-10 * (RATIO - 1)))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, CLIPPED + VALUE),
        ({"clip": 5}, -(RATIO * ADVANTAGE).mean() + VALUE),
        ({"smooth_clip": True}, -(SMOOTH * ADVANTAGE).mean() + VALUE),
        ({"value_coef": 3}, CLIPPED + 3 * VALUE),
        ({"value_clip": 0.25}, CLIPPED + 0.5 * ((3 - 1.25) ** 2 + 1) / 2),
        ({"entropy_coef": 0.1}, CLIPPED + VALUE - 0.1 * stats.norm.entropy(scale=0.5)),
        ({"kl_coef": 0.1}, CLIPPED + VALUE + 0.1 * (np.log(0.5) + (1 + 0.5**2) / (2 * 0.5**2) - 0.5)),
        ({"bounds_coef": 2}, CLIPPED + VALUE + 2 * 0.4**2),
        ({"std_kind": "softplus", "state_dependent_std": True}, CLIPPED + VALUE),
        ({"std_kind": "bounded", "shared": True}, CLIPPED + VALUE),
    ],
)
def test_the_loss(options, expected):
    agent, state = make_agent("ppo", make_env(Guess, discrete=False), initial_std=0.5, **options)
    model = state.learner.training.model
    heads = [
        Linear(0 * head.weight, np.float32([first, *head.bias[1:]]))
        for head, first in ((model.actor.head.linear, 1.5), (model.critic.head.linear, 2))
    ]
    model = eqx.tree_at(lambda model: [model.actor.head.linear, model.critic.head.linear], model, heads)

    def rows(values):
        return np.float32([[*values, 1e6]])

    ones = rows([1, 1])
    samples = Samples(
        inputs=Inputs({"obs": np.ones((1, 3, 2), np.float32)}, np.zeros((1, 3), bool)),
        carries=Carries(None, None),
        action=rows(ACTION)[..., None],
        valid=np.array([[True, True, False]]),
        old=Hybrid(Gaussian(ones[..., None], np.zeros((1, 3, 1))), None),
        old_log_prob=rows(stats.norm.logpdf(ACTION, 1, 1)),
        old_value=ones[..., None],
        lag_ratio=ones,
        advantage=rows(ADVANTAGE),
        target=rows(TARGET)[..., None],
    )
    assert agent.loss(model, samples, None)[0] == pytest.approx(expected, abs=1e-5)


def test_reward_shaping_goes_shift_scale_clip_log():
    agent = PPO(reward_shift=1.0, reward_scale=2.0, reward_clip=(-3.0, 5.0), reward_log=True)
    np.testing.assert_allclose(
        agent.shape_rewards(np.float32([-9, 0, 9])), [-np.log(4), np.log(3), np.log(6)], rtol=1e-6
    )


def one_update(progress=0.0, reward_factor=1, env=None, **options):
    env = env or make_env(Guess, discrete=False)
    agent, state = make_agent("ppo", env, **options)
    trajectory = rollouts(env, agent.policy(state), 16)[0]
    trajectory.steps.reward[:] *= reward_factor
    clock = Clock(np.float32(progress), np.float32(0))
    after, metrics = jax.jit(lambda: agent.learn(state, trajectory, clock, np.zeros(2, np.uint32)))()
    return state.learner, after.learner, metrics, trajectory


@pytest.mark.parametrize(("every", "steps"), [("minibatch", 6), ("epoch", 3), ("update", 1)])
def test_the_adaptive_rate_acts_as_often_as_asked(every, steps):
    metrics = one_update(
        schedule="adaptive", adapt_every=every, epochs=3, learning_rate=1e-4, max_learning_rate=1, target_kl=1.0
    )[2]
    assert metrics["learning_rate"] == pytest.approx(1e-4 * 1.5**steps)


def test_the_trace_follows_its_schedule():
    def loss(**options):
        return one_update(0.25, env=make_env("Pendulum-v1"), **options)[2]["value_loss"].item()

    scheduled = loss(gae_lambda=0.5, final_gae_lambda=0.9)
    assert scheduled == pytest.approx(loss(gae_lambda=0.6), rel=1e-3)
    assert scheduled != pytest.approx(loss(gae_lambda=0.5), rel=0.05)


def test_separate_networks_have_their_own_rates():
    options = {
        "schedule": "linear",
        "epochs": 1,
        "minibatch_size": 64,
        "learning_rate": 0.01,
        "critic_learning_rate": 0.2,
    }
    before, after, _, _ = one_update(0.75, **options)
    moved = [
        np.abs(new.head.linear.bias - old.head.linear.bias).item()
        for old, new in zip(before.training.model, after.training.model, strict=True)
    ]
    assert moved == pytest.approx([0.0025, 0.05], rel=1e-3)  # Adam's first step is the rate


def test_scaled_rewards_make_the_update_blind_to_their_units():
    small, large = (one_update(reward_factor=factor)[1].training.model for factor in (1, 1024))
    np.testing.assert_allclose(small.critic.head.linear.weight, large.critic.head.linear.weight, atol=1e-4)


def test_value_normalisation_tracks_the_returns():
    _, after, _, trajectory = one_update(reward_factor=1000, normalize_values=True, normalize_rewards=False, gamma=0)
    rewards = trajectory.steps.reward[~trajectory.steps.first]
    assert (after.values.mean.item(), after.values.std.item()) == pytest.approx((rewards.mean(), rewards.std()))


def test_the_learner_scores_the_unclipped_sample():
    _, _, metrics, trajectory = one_update(initial_std=3.0, epochs=1, minibatch_size=64)
    assert np.abs(trajectory.action).max() > 3
    np.testing.assert_allclose(trajectory.extras[..., 0], stats.norm.logpdf(trajectory.action[..., 0], 0, 3), atol=0.05)
    assert (metrics["clip_fraction"], metrics["kl"]) == pytest.approx((0, 0), abs=1e-6)


def test_changing_a_coefficient_changes_no_compiled_program():
    env = make_env(Guess)
    agent, state = make_agent("ppo", env)
    arguments = (
        state,
        rollouts(env, agent.policy(state), 16)[0],
        Clock(np.float32(0), np.float32(0)),
        np.zeros(2, np.uint32),
    )

    def program(agent):
        floats, rest = eqx.partition(agent, lambda leaf: isinstance(leaf, float))
        return jax.jit(lambda floats: eqx.combine(floats, rest).learn(*arguments)).lower(floats).as_text()

    assert program(agent) == program(
        dataclasses.replace(agent, gamma=0.5, clip=0.1, entropy_coef=0.3, learning_rate=0.1)
    )


@pytest.mark.parametrize(
    "options",
    [
        {
            "optimizer": "soap",
            "minibatch_size": 24,
            "max_grad_norm": 1,
            "network": {"norm": "layer", "d2rl": True, "hidden": [8, 8]},
        },
        {
            "optimizer": optax.rmsprop,
            "shared": True,
            "state_dependent_std": True,
            "std_kind": "bounded",
            "normalize_values": True,
        },
        {
            "optimizer": "adamw",
            "action_bins": 5,
            "value_bins": 41,
            "network": {"activation": "tanh", "init": "xavier", "precision": "bfloat16"},
        },
    ],
)
def test_options_learn_together_and_load_again(options):
    run = train(Guess, steps=3000, agent=options, env_kwargs={"discrete": False}, evaluation={"episodes": 8})
    assert run.metrics[-1]["eval_return"] == 4
    assert_same(canter.load("run").module, run.policy.module)


def test_fine_tuning_can_reset_the_std():
    train(Guess, env_kwargs={"discrete": False}, out="parent")
    frozen = {"learning_rate": 1e-30, "schedule": "constant"}
    train(Guess, env_kwargs={"discrete": False}, init_from="parent", init_std=0.123, agent=frozen)
    assert np.exp(saved("run", "policy")["actor/head/raw_std"]) == pytest.approx([0.123])
    with pytest.raises(CanterError, match="another action space"):
        train(Guess, init_from="parent", out="other")
    with pytest.raises(CanterError, match=r"float32\[2, 16\], where these settings and this env need float32\[2, 8\]"):
        train(
            Guess, env_kwargs={"discrete": False}, init_from="parent", out="other", agent={"network": {"hidden": [8]}}
        )
