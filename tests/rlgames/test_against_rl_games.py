"""The real rl_games is the reference."""

import copy
import functools
from pathlib import Path

import jax
import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("rl_games")

from gymnasium import spaces
from rl_games.torch_runner import Runner
from samples import CENTRAL, DISCRETE, MULTI, cnn, params, rnn, write
from toys import Strict, box

import canter
from canter import CanterError
from canter.agents.actor_critic import Carries
from canter.agents.samples import Samples
from canter.core.spaces import Spec
from canter.core.trees import from_named
from canter.experiment.loading import build_agent, load_policy
from canter.nets.trunk import Inputs

PUSH, IMAGE = spaces.Box(np.float32([0, -3]), np.float32([5, -1])), spaces.Box(0, 255, (14, 17, 3), np.uint8)
SEPARATE = {"network.separate": True}
CASES = {
    "mlp": ((), box(5), PUSH),
    "smooth": (
        (
            {
                "config": {"use_smooth_clamp": True, "bound_loss_type": "regularisation", "clip_value": False},
                "network.mlp": {"d2rl": True, "activation": "gelu"},
                "network.space.continuous.fixed_sigma": False,
            },
            SEPARATE,
        ),
        box(5),
        PUSH,
    ),
    "discrete": ((DISCRETE,), box(5), spaces.Discrete(4)),
    "multi-discrete": ((MULTI,), box(5), spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)])),
    "lstm": ((rnn("lstm", layer_norm=True, concat_input=True), SEPARATE), box(5), PUSH),
    "gru": ((rnn("gru", before_mlp=True, concat_output=True),), box(5), PUSH),
    "cnn": ((cnn("conv2d", (4, 4, 2, 0), (5, 3, 2, 1)),), IMAGE, PUSH),
    "conv1d": ((cnn("conv1d", (4, 3, 2, 1)), rnn("lstm"), {"config.normalize_input": False}), box(3, 11), PUSH),
    "central": ((CENTRAL,), box(5), PUSH),
}


def trained_looking(changes, observation, action):
    """rl_games' agent and player with random weights and statistics, and the stand-in env of their spaces."""
    info = {"observation_space": observation, "action_space": action, "state_space": box(7), "agents": 1}
    runner, settings = Runner(), params(*changes, {"config.device_name": "cpu"})
    settings["config"]["env_info"] = info
    runner.load({"params": settings})
    agent = runner.algo_factory.create(runner.algo_name, base_name="run", params=copy.copy(runner.params))
    models = [agent.model, *([agent.central_value_net.model] if agent.has_central_value else [])]
    for model in models:
        for name, value in model.state_dict().items():
            value.copy_(torch.rand(value.shape) + 0.1 if "mean_std" in name else 0.4 * torch.randn(value.shape))
    agent.last_mean_rewards = np.float32(3)
    agent.save("model")
    player = runner.create_player()
    player.restore("model.pth")
    seen = spaces.Dict(obs=observation, states=box(7)) if agent.has_central_value else observation
    return agent, player, functools.partial(Strict, seen, action)


def draw(space, count):
    space.seed(0)
    return np.stack([space.sample() for _ in range(count)])


@pytest.mark.parametrize("name", CASES)
def test_an_imported_checkpoint_gives_the_players_actions_and_the_same_losses(name):
    changes, observation, action = CASES[name]
    theirs, player, env = trained_looking(changes, observation, action)
    canter.convert(write(*changes), env=env, checkpoint="model.pth", out="run")
    policy, state, obs = canter.load("run"), None, draw(observation, 32)
    player.init_rnn()
    for row in obs[:8]:
        ours, state = policy.predict({"obs": row} if theirs.has_central_value else row, state)
        np.testing.assert_allclose(ours, player.get_action(torch.from_numpy(row), True), atol=1e-5)

    checkpoint = load_policy(Path("run"), "latest", None)[1]
    agent, spec = build_agent("ppo", checkpoint.record["config"]["agent"]), Spec.from_data(checkpoint.record["spec"])
    learner = from_named(agent.init(spec, 4, np.random.default_rng(0)).learner, checkpoint.arrays("learner"))
    advantage, target, old_value, drift = np.random.default_rng(0).normal(size=(4, 32)).astype(np.float32)
    states, actions = draw(box(7), 32), np.float32(draw(action, 32)).reshape(32, -1)

    def by_time(rows):
        """rl_games lays its 8 sequences of 4 end to end."""
        return rows.reshape(8, 4, *rows.shape[1:]).swapaxes(0, 1)

    model, valid = learner.training.model, np.ones((4, 8), bool)
    inputs = Inputs(learner.normalizer({"obs": by_time(obs), "states": by_time(states)}), ~valid)
    carries = Carries(*(np.zeros((4, 8, part.trunk.carry_size), "f") if part.trunk else None for part in model))
    old = model(inputs, jax.tree.map(lambda x: x[0], carries)).distribution
    old_log_prob = old.log_prob(by_time(actions)) + 0.3 * by_time(drift)
    batch = Samples(
        inputs, carries, by_time(actions), valid, old, old_log_prob, by_time(old_value)[..., None], valid * 1.0
    )
    total, (terms, _) = agent.loss(
        model, batch._replace(advantage=by_time(advantage), target=by_time(target)[..., None]), None
    )

    given = {"old_values": old_value[:, None], "returns": target[:, None], "advantages": advantage, "obs": obs}
    given |= {"old_logp_actions": -np.asarray(old_log_prob).T.ravel(), "actions": actions.squeeze(), "dones": 0 * drift}
    given = {key: torch.tensor(value) for key, value in (given | {"mu": actions, "sigma": 1 + 0 * actions}).items()}
    given |= {
        "rnn_masks": None,
        "rnn_states": [torch.zeros(2, 8, 6) for _ in theirs.model.get_default_rnn_state() or ()],
    }
    losses = []
    theirs.scaler.scale = lambda loss: losses.append(loss.item()) or loss
    theirs.model.eval()  # so that the statistics stay as they were saved
    theirs.calc_gradients(given)
    expected = {"policy_loss": theirs.train_result[0], "entropy": theirs.train_result[2]}
    expected["value_loss"] = theirs.train_result[1] / 2
    if theirs.has_central_value:
        theirs.central_value_net.eval()
        losses.append(theirs.central_value_net.calc_gradients(given | {"obs": torch.tensor(states)}).item())
        expected["value_loss"] = torch.tensor(losses[-1] / 2)
    assert float(total) == pytest.approx(sum(losses), abs=1e-4)
    for key, value in expected.items():
        assert float(terms[key]) == pytest.approx(value.item(), abs=1e-4)


class Payload:
    def __reduce__(self):
        return Path("ran").touch, ()


def test_a_checkpoint_that_does_not_fit_or_holds_code_is_refused_and_leaves_nothing():
    env = trained_looking((), box(5), PUSH)[2]
    torch.save({"model": Payload()}, "trap.pth")
    for changes, checkpoint, words in (
        ({}, "trap.pth", "holds more than weights"),
        ({"network.mlp.units": [12, 9]}, "model.pth", r"float32\[12, 8\], where .* need float32\[12, 9\]"),
        (SEPARATE, "model.pth", "has no 'critic_mlp.0.weight'"),
        ({"config.normalize_input": False}, "model.pth", "has 'running_mean_std.running_mean', for which"),
    ):
        with pytest.raises(CanterError, match=words):
            canter.convert(write(changes), env=env, checkpoint=checkpoint, out="run")
    assert not Path("ran").exists()
    assert not Path("run").exists()


def test_training_goes_on_from_a_checkpoint():
    env = trained_looking((), box(5), PUSH)[2]
    run = canter.rl_games(file=write(), checkpoint="model.pth", env=env, sigma=-2)
    assert run.metrics[-1]["std"] == pytest.approx(np.exp(-2), rel=0.05)
