"""The compiled loop, and many seeds."""

import re
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import SMALL, TOYS, assert_same, case, make_agent, make_env, saved, status, stop_after, train
from toys import Faulty, Guess, Sign

import canter
from canter import CanterError
from canter.runners import host
from canter.runners.actor import Actor
from canter.runners.host import HostRunner


@pytest.mark.parametrize("algo", [case(algo) for algo in SMALL])
def test_every_algorithm_learns_and_resumes_bit_for_bit(algo):
    settings = {"steps": 3000, "agent": {"gamma": 0.5}, "evaluation": {"episodes": 8, "budget": 0}}
    whole = train(Sign, algo, out="whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        train(Sign, algo, callbacks=stop_after(1000), **settings)
    canter.resume("run", env=Sign, quiet=True)
    assert_same(saved("run", "learner"), saved("whole", "learner"))
    last = whole.metrics[-1]
    assert (last["eval_return"], last["episode_length"]) == (4, 4)
    assert last["episode/count"] == 1 + 2 + 3 + 4  # probe C: the state's own counter restarts
    assert last["episode/progress"] == pytest.approx(0.92, abs=0.03)


def test_a_bad_number_is_named_and_nothing_learns_from_it():
    with pytest.raises(CanterError, match=r"reward was not finite.* in slot \d at step \d+\. That makes 1 of"):
        train(Sign, steps=5000, env_kwargs={"fault": 1.497})
    assert status("run")["status"] == "failed"


def test_rare_divergence_can_be_tolerated():
    run = train(type("Tolerant", (Sign,), {"max_divergence_rate": 0.1}), steps=1000, env_kwargs={"fault": 1.45})
    assert 0 < run.metrics[-1]["diverged_steps"] < 100
    assert run.metrics[-1]["episode_length"] == 4


@pytest.mark.parametrize(
    ("env", "algo", "agent"),
    [
        (Sign, "ppo", {"optimizer": "sgd"}),
        pytest.param(Sign, "sac", {"optimizer": "sgd"}, marks=pytest.mark.slow),
        (Guess, "ppo", {}),
    ],
)
def test_each_of_many_seeds_is_that_seed_alone(env, algo, agent):
    settings = {"steps": 400, "agent": agent, "env_kwargs": {"discrete": False}}
    runs, alone = train(env, algo, seeds=3, seed=4, **settings), train(env, algo, seed=5, out="alone", **settings)
    assert [run.path for run in runs] == [Path("run", f"seed-{seed}") for seed in (4, 5, 6)]
    assert [row["episode_return"] for row in runs[1].metrics] == [row["episode_return"] for row in alone.metrics]
    for name, array in saved("alone", "learner").items():
        np.testing.assert_allclose(saved("run/seed-5", "learner")[name], array, atol=1e-4)
    assert runs[0].policy.predict([0, 7])[0] != runs[1].policy.predict([0, 7])[0]
    assert canter.resume("run/seed-6", env=env, steps=500, quiet=True).metrics[-1]["env_steps"] >= 500


def test_seeds_stop_on_their_own_and_resume_together():
    settings = {"steps": 5000, "seeds": 3, "stop_at_return": 3.5, "resume_if_exists": True}
    with pytest.raises(KeyboardInterrupt):
        train(Sign, callbacks=stop_after(200), **settings)
    runs = train(Sign, **settings)
    assert {run.reason for run in runs} == {"stop_at_return"}
    assert len({run.metrics[-1]["env_steps"] for run in runs}) > 1
    for run in runs:
        assert_same(canter.load(run.path).module, run.policy.module)


def test_a_failed_seed_fails_the_command():
    with pytest.raises(RuntimeError, match=re.compile("toys.py.*the sensor broke", re.DOTALL)):
        train(f"{TOYS}:{Faulty.__name__}", seeds=1, env_kwargs={"fault": "raise"})


def test_acting_moves_to_the_faster_device(monkeypatch):
    device, asked = jax.devices()[0], []
    monkeypatch.setattr(host, "acting_devices", lambda: [device, device])
    monkeypatch.setattr(
        Actor,
        "fastest_device",
        lambda *arguments, real=Actor.fastest_device: asked.append(real(*arguments)) or asked[-1],
    )
    runner = HostRunner(env := make_env(Guess), *make_agent("ppo", env), 0, overlap=False)
    runner.restart_episodes()
    runner.advance(0.0)
    runner.advance(0.0)
    assert asked == [device]
