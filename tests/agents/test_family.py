"""What sets each of the other policy-gradient methods apart, against worked examples."""

import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import make_agent, make_env, rows, train
from toys import Guess, box

import canter
from canter.agents.actor_critic import Carries
from canter.agents.samples import Rollout, Samples
from canter.core.stream import transitions
from canter.nets.layers import Linear
from canter.nets.trunk import Inputs


@pytest.mark.parametrize(("algo", "weights"), [("a2c", [0.5, 2]), ("acktr", [0.5, 2]), ("impala", [1, 1])])
def test_the_plain_policy_loss_weights_lagged_samples_once(algo, weights):
    samples = Samples(*[None] * 7, lag_ratio=np.array([0.5, 9]), advantage=np.array([3.0, -1]))
    loss, _ = make_agent(algo, make_env(Guess))[0].policy_loss(np.array([-2.0, -4]), samples)
    assert loss.tolist() == (np.array([6, -4]) * weights).tolist()


@pytest.mark.parametrize(
    ("algo", "advantage", "target"),
    [("vpg", 1.5, 2), ("a2c", 1.5, 1.5), ("impala", 0.625, 0.625), ("appo", 0.625, 0.625)],
)
def test_each_estimator(algo, advantage, target):
    agent, _ = make_agent(algo, make_env(Guess), gamma=1, gae_lambda=0.5)
    rollout, zeros = Rollout(None, None, None, None, np.ones((2, 1, 1)), transitions(rows("F.T"))), np.zeros((2, 1, 1))
    assert [part[0].item() for part in agent.estimate(rollout, zeros, zeros, np.full((2, 1), 0.5))] == [
        advantage,
        target,
    ]


def option_example(**options):
    """Option values 1 and 5, chosen with chances 3/4 and 1/4, and ending with chances 1/2 and 1/5."""
    agent, state = make_agent("ppoc", make_env(Guess), termination_margin=0.25, option_entropy_coef=0, **options)
    model = state.learner.training.model

    def layers(model):
        return [model.critic.head.linear, model.actor.head.choice, model.actor.head.ending]

    biases = np.float32([[1, 5], np.log([3, 1]), np.log([1, 0.25])])
    model = eqx.tree_at(
        layers, model, [Linear(0 * layer.weight, bias) for layer, bias in zip(layers(model), biases, strict=True)]
    )
    inputs = Inputs({"obs": np.ones((1, 3, 2), np.float32)}, np.array([[False, False, True]]))
    outputs = model(inputs, Carries(None, None))
    even = outputs.distribution._replace(
        choice=jax.tree.map(lambda x: jnp.full_like(x, np.log(0.5)), outputs.distribution.choice)
    )
    action = np.float32([[[0, 1, 0], [0, 1, 1], [0, 0, 1]]])  # action, option, previous option
    return (
        agent,
        model,
        outputs,
        Samples(inputs, None, action, None, even, None, None, None, None, np.full((1, 3, 1), 2.0)),
    )


def test_an_option_is_valued_on_arrival_by_whether_it_ends():
    agent, model, outputs, batch = option_example()
    assert np.ravel(agent.values(model, outputs, batch.action, False)) == pytest.approx([5, 5, 1])
    assert np.ravel(agent.values(model, outputs, batch.action, True)) == pytest.approx(
        [0.8 * 5 + 0.2 * 2] * 2 + [0.5 * 1 + 0.5 * 2]
    )
    assert np.ravel(agent.value_loss(model, outputs, batch)) == pytest.approx([4.5, 4.5, 0.5])


@pytest.mark.parametrize(
    ("options", "termination", "choice"),
    [
        ({}, [0.5 * -0.75, 0.2 * 3.25, 0], [-0.5 * 3, -0.5 * 3, 1.5]),
        ({"deliberation_cost": 1}, [0.5 * 0.25, 0.2 * 4.25, 0], [-0.5 * 3, -0.5 * 3, 1.5]),
        ({"average_baseline": True}, [0.5 * -1.75, 0.2 * 2.25, 0], [-0.5 * 2, -0.5 * 2, 1.5 * 2]),
        ({"proximal_options": False}, [0.5 * -0.75, 0.2 * 3.25, 0], [3 * np.log(4), 3 * np.log(4), np.log(0.75)]),
    ],
)
def test_the_losses_of_ending_and_choosing_options(options, termination, choice):
    agent, model, outputs, batch = option_example(**options)
    total, terms = agent.further_loss(model, outputs, batch)
    np.testing.assert_allclose(
        [terms["termination_loss"], terms["option_loss"], total],
        [[termination], [choice], [np.add(termination, choice)]],
        atol=1e-5,
    )


def test_an_action_is_scored_by_its_own_option():
    _, model, _, batch = option_example()
    model = eqx.tree_at(
        lambda model: model.actor.head.heads[1].linear,
        model,
        Linear(np.zeros((16, 2), np.float32), np.log(np.float32([9, 1]))),
    )
    assert np.ravel(
        np.exp(model(batch.inputs, Carries(None, None)).distribution.log_prob(batch.action))
    ) == pytest.approx([0.9, 0.9, 0.5], abs=0.02)


class Remember(gymnasium.Env):
    """Shows a sign once, and pays for naming it at each of the next three steps.

    Without memory, only an option can hold it.
    """

    observation_space, action_space = box(1), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.age = self.np_random.integers(2), 0
        return np.float32([2 * self.sign - 1]), {}

    def step(self, action):
        self.age += 1
        return np.float32([0]), float(self.age > 1 and action == self.sign), self.age == 4, False, {}


def test_ppoc_uses_its_options_where_that_pays():
    last = train(
        Remember, "ppoc", 15_000, {"termination_margin": 0.05, "schedule": "constant"}, evaluation={"episodes": 20}
    ).metrics[-1]
    assert last["eval_return"] == 3
    assert 0.25 < last["option_use/0"] < 0.75
    assert last["option_duration"] > 3.5
    policy = canter.load("run")
    _, state = policy.predict(np.float32([[-1], [1]]))
    assert policy.predict(np.zeros((2, 1)), state)[0].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("algo", "options"),
    [
        ("impala", {"memory": "gru"}),
        ("ppoc", {"memory": "lstm", "feedback": True}),
        ("ppo", {"optimizer": "kfac", "learning_rate": 0.1, "memory": "gru", "shared": True}),
    ],
)
def test_memory_combines_with_each(algo, options):
    assert (
        train(Remember, algo, 6000, options | {"memory_size": 8}, evaluation={"episodes": 20}).metrics[-1][
            "eval_return"
        ]
        == 3
    )
