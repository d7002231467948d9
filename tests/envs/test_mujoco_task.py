"""A user's own robot."""

from pathlib import Path

import numpy as np
import pytest
from helpers import TOYS, make_env, train
from toys import Slider

import canter
from canter import CanterError
from canter.core.stream import transitions
from canter.core.types import Step

PUSH = {"obs": np.ones((4, 1), np.float32)}


def test_it_learns_from_a_file_and_logs_each_term():
    run = train(f"{TOYS}:Slider", steps=12_000, num_envs=8)
    last = run.metrics[-1]
    assert canter.eval("run", env=Slider, episodes=32)["mean_return"] > -4  # standing still gives -10
    assert last["episode/distance"] + last["episode/effort"] == pytest.approx(last["episode_return"], rel=1e-4)


def test_probe_c_every_reset_is_fresh():
    env, goals = make_env(Slider, 4), []
    env.reset(0)
    for _ in range(20 * 21):
        if env.step(PUSH).first[0]:
            goals.append(env.task.goal[0])
            assert env.sim.time[0] == env.sim.qpos[0, 0] == 0
    assert len(set(goals)) == 20


@pytest.mark.parametrize("speed", [1e12, np.nan, 9e9])
def test_a_diverged_step_is_masked_restarted_and_counted(speed):
    env = make_env(Slider, 4)
    env.reset(0)
    before = env.step(PUSH)
    env.sim.qvel[2] = speed
    after = env.step(PUSH)
    pair = Step({}, None, *(np.stack(flags) for flags in zip(before[2:6], after[2:6], strict=True)))
    assert transitions(pair).valid.tolist() == [[True, True, False, True]]
    assert after.first.tolist() == [False, False, True, False]
    assert np.isfinite(after.obs["obs"]).all()
    assert not env.step(PUSH).first.any()
    assert env.metrics() == {"diverged_steps": 1}
    assert not list(Path().iterdir())  # MuJoCo would leave a log file


def test_frequent_divergence_fails_the_run():
    class Unstable(Slider):
        def act(self, action):
            self.sim.qvel[0] = 1e12

    with pytest.raises(CanterError, match=r"diverged in 11 of .* timestep"):
        train(Unstable)


def test_saved_state_goes_on_exactly():
    first, second = make_env(Slider, 4), make_env(Slider, 4)
    first.reset(0)
    for _ in range(30):
        first.step(PUSH)
    second.reset(1)
    assert second.restore(first.save())
    for _ in range(30):
        np.testing.assert_array_equal(first.step(PUSH).obs["obs"], second.step(PUSH).obs["obs"])


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"reward": lambda self, action: np.zeros((self.sim.nsim, 1))}, r"reward returned the shape \(4, 1\)"),
        ({"observe": lambda self: np.zeros(3)}, r"observe returned the shape \(3,\)"),
        ({"model_file": "missing.xml"}, "no model file"),
        ({"model_file": TOYS}, "MuJoCo cannot load"),
    ],
)
def test_mistakes_in_a_task_are_named(members, message):
    with pytest.raises(CanterError, match=message):
        make_env(type("Broken", (Slider,), members))
