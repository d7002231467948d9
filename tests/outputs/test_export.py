"""Probe O: ONNX Runtime, with nothing around it, is the reference."""

import json

import equinox as eqx
import gymnasium
import jax
import numpy as np
import pytest

onnxruntime = pytest.importorskip("onnxruntime")

from gymnasium import spaces
from helpers import SMALL, small, train
from toys import box

import canter
from canter import CanterError, cli
from canter.core.spaces import Spec
from canter.envs.spaces import convert_spaces
from canter.experiment.loading import build_agent
from canter.outputs.export import to_onnx

UNEVEN = spaces.Box(np.float32([[0, -3], [1, -1]]), np.float32([[5, -1], [1, 1]]))
HYBRID = spaces.Dict(push=UNEVEN, pick=spaces.MultiDiscrete([2, 4], start=[-1, 5]), flags=spaces.MultiBinary(1))
NESTED = spaces.Dict(
    z=spaces.Tuple([box(2), spaces.Discrete(3, start=-1)]), a=spaces.MultiDiscrete([2, 3]), critic=box(4)
)
IMAGE, CHOICE = spaces.Box(0, 255, (3, 38, 40), np.uint8), spaces.Discrete(5, start=-2)


class Own(eqx.Module):
    convolution: eqx.nn.Conv2d
    norm: eqx.nn.LayerNorm

    def __init__(self, shape, *, key):
        self.convolution, self.norm = eqx.nn.Conv2d(3, 2, 5, 4, 1, key=key), eqx.nn.LayerNorm(180)

    def __call__(self, image):
        return jax.nn.gelu(self.norm(self.convolution(image).ravel()))


def network(**settings):
    return {"network": settings}


CASES = [
    *((algo, box(3), CHOICE if algo == "dqn" else UNEVEN, {}) for algo in SMALL),
    *((algo, NESTED if algo == "sac" else box(3), CHOICE, {}) for algo in ("sac", "efficientzero")),
    ("dqn", IMAGE, CHOICE, {"quantiles": 4}),
    ("sac", box(5), UNEVEN, {"final_exploration": 0.5, **network(first_inputs=3)}),
    ("ppo", NESTED, HYBRID, {"memory": "lstm", "memory_layers": 2, "feedback": True}),
    ("ppoc", box(3), HYBRID, {"memory": "gru", "memory_position": "before", **network(memory_norm=True)}),
    ("ppo", box(3), UNEVEN, {"action_bins": 7, "raw_observation_clip": 2, **network(d2rl=True, norm="layer")}),
    ("ppo", IMAGE, UNEVEN, network(convolution="impala", filters=[3, 4], spatial_softmax=True)),
    (
        "ppo",
        box(9, 2),
        UNEVEN,
        network(convolution="plain", strides=[2, 1, 1], paddings=[1, 1, 0], convolution_dense=False),
    ),
    ("ppo", IMAGE, UNEVEN, network(custom=Own)),
    *(
        ("ppo", box(3), UNEVEN, network(activation=name, norm="none"))
        for name in ("elu", "tanh", "gelu", "selu", "leaky_relu", "sigmoid", "softplus")
    ),
]


def untrained(algo, observation, action, changes):
    """A policy whose every weight and statistic matters."""
    spec, rng = Spec(*convert_spaces(observation, action, action is not UNEVEN)), np.random.default_rng(0)
    policy = build_agent(algo, small(algo, **changes)).resolve(spec, 4).init_policy(spec, rng)

    def stir(leaf):
        spread = 0.7 / np.sqrt(len(leaf)) if leaf.ndim == 2 else 0.1
        return (leaf + spread * rng.normal(size=leaf.shape)).astype(leaf.dtype) if leaf.dtype.kind == "f" else leaf

    return jax.tree.map(stir, policy)


@pytest.mark.parametrize(("algo", "observation", "action", "changes"), CASES)
def test_probe_o(algo, observation, action, changes):
    policy, rng = canter.TrainedPolicy(untrained(algo, observation, action, changes)), np.random.default_rng(0)
    session = onnxruntime.InferenceSession(to_onnx(policy.module.without_search(), None).SerializeToString())
    spec, shapes = policy.module.spec, {each.name: each.shape for each in session.get_inputs()}
    assert "critic" not in shapes
    assert session.get_outputs()[0].name == "action"
    for count in (1, 7):
        space, state = gymnasium.vector.utils.batch_space(observation, count), None
        space.seed(0)
        memory = np.zeros((count, shapes.get("memory", [0, 0])[1]), np.float32)
        for step in range(20):
            obs = jax.tree.map(lambda x, step=step: x * 1e6 if step == 3 and x.dtype.kind == "f" else x, space.sample())
            first, reward = (
                (step == 0) | ((step == 10) & (np.arange(count) % 2 == 0)),
                np.float32(rng.normal(size=count)),
            )
            mask = np.concatenate(
                [rng.permuted(np.tile(np.arange(n) < 2, (count, 1)), axis=1) for n in spec.codec.counts or [0]], 1
            )
            options = {"action_masks": mask if spec.masked else None, "reward": reward, "search": False}
            expected, state = policy.predict(obs, state, first, **options)
            feed = {leaf.name: leaf.pick(obs, None) for leaf in spec.observation.leaves if leaf.name != "action_mask"}
            feed |= {"action_mask": mask, "memory": memory, "episode_start": first, "reward": reward}
            results = session.run(None, {name: feed[name] for name in shapes})
            outputs = {each.name: result for each, result in zip(session.get_outputs(), results, strict=True)}
            for leaf in spec.action.leaves:
                own = outputs[f"action/{leaf.name}" if leaf.path else "action"]
                np.testing.assert_allclose(own, leaf.pick(expected, None), atol=1e-5)
            if state is not None:
                np.testing.assert_allclose(memory := outputs["next_memory"], state, atol=1e-5)


def test_the_command_writes_a_graph_that_knows_its_robot():
    run = train("Hopper-v5")
    assert cli.main(["export", "run", "new/policy.onnx"]) == 0
    session = onnxruntime.InferenceSession("new/policy.onnx")
    metadata = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    assert metadata == {"actuator_names": ["thigh_joint", "leg_joint", "foot_joint"], "control_period": 0.008}
    obs = np.float32(np.random.default_rng(0).normal(size=(3, 11)))
    np.testing.assert_allclose(session.run(None, {"obs": obs})[0], run.policy.predict(obs)[0], atol=1e-5)
    with pytest.raises(CanterError, match=r"must end in \.onnx"):
        canter.export("run", "run/config.yaml")


def test_a_team_is_exported_agent_by_agent():
    pytest.importorskip("pettingzoo")
    from games import Shifts

    policy, given = train(Shifts).policy, {"obs": np.float32([[1], [-1]]), "action_mask": np.ones((2, 3), bool)}
    with pytest.raises(CanterError, match="--agent: early, never"):
        canter.export("run", "policy.onnx")
    for agent in ("early", "late"):
        (action,) = onnxruntime.InferenceSession(canter.export("run", "policy.onnx", agent=agent)).run(None, given)
        assert (
            action.tolist()
            == policy.for_agent(agent).predict(given["obs"], action_masks=given["action_mask"])[0].tolist()
        )


def test_an_operation_without_a_translation_is_named():
    class Sorts(eqx.Module):
        def __init__(self, shape, *, key):
            pass

        def __call__(self, obs):
            return jax.numpy.sort(obs)

    with pytest.raises(CanterError, match="operation 'sort'"):
        to_onnx(untrained("ppo", box(3), UNEVEN, network(custom=Sorts)), None)


def test_sb3_evaluates_a_loaded_policy():
    evaluation = pytest.importorskip("stable_baselines3.common.evaluation")
    train("CartPole-v1", steps=3000, agent={"memory": "gru"})
    assert evaluation.evaluate_policy(canter.load("run"), gymnasium.make("CartPole-v1"), 3, warn=False)[0] > 15
