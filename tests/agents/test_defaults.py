"""Without a preset, some defaults follow the task."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from toys import Strict, box

import canter

IMAGE = spaces.Box(0, 255, (12, 12, 1), np.uint8)


def chosen(env, *names, **settings):
    agent = canter.check(env, set={"sim": "serial"} | settings)["config"]["agent"]
    return tuple(agent[name] for name in names)


@pytest.mark.parametrize(
    ("observations", "settings", "expected"),
    [
        (box(3), {}, (False, True)),
        (IMAGE, {}, (True, False)),
        (spaces.Dict(camera=IMAGE, joints=box(3)), {}, (True, False)),
        (IMAGE, {"shared": False, "recompute_advantages": True}, (False, True)),
        (IMAGE, {"network": {"convolution": "none"}}, (False, True)),
        (IMAGE, {"critic_learning_rate": 1e-3}, (False, False)),
        (IMAGE, {"critic_memory": "gru"}, (False, False)),
        (IMAGE, {"joint_optimizer": True}, (False, False)),
        (spaces.Dict(camera=IMAGE, critic=box(3)), {}, (False, False)),
        (spaces.Dict(joints=box(3), critic=IMAGE), {}, (False, True)),
    ],
)
def test_images_are_convolved_as_seldom_as_the_settings_allow(observations, settings, expected):
    found = chosen(lambda: Strict(observations, box(1, limit=1)), "shared", "recompute_advantages", agent=settings)
    assert found == expected


@pytest.mark.parametrize(
    ("limit", "actions", "settings", "expected"),
    [
        (500, box(4, limit=1), {}, (128, 512, 0.005)),
        (499, box(4, limit=1), {}, (64, 256, 0)),
        (500, spaces.Discrete(2), {}, (64, 256, 0)),
        (500, box(1, limit=1), {"num_envs": 100}, (80, 1000, 0.01)),
        (500, box(1, limit=1), {"num_envs": 4}, (512, 256, 0.01)),
        (500, box(1, limit=1), {"num_envs": 512}, (16, 1024, 0.01)),
        (500, box(1, limit=1), {"agent.entropy_coef": 0}, (128, 512, 0)),
        (500, box(1, limit=1), {"agent.memory": "gru", "agent.sequence_length": 24}, (72, 288, 0.01)),
        (500, box(1, limit=1), {"algo": "appo"}, (64, 256, 0)),
        (500, box(1, limit=1), {"preset": "Reacher"}, (64, 256, 0)),
    ],
)
def test_long_episodes_get_long_rollouts_and_an_entropy_bonus(limit, actions, settings, expected):
    def make():
        return gymnasium.wrappers.TimeLimit(Strict(box(2), actions), limit)

    assert chosen(make, "rollout", "minibatch_size", "entropy_coef", **settings) == expected
