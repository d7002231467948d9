"""Simulating, acting and learning at once."""

import time

import pytest
from helpers import assert_same, saved, status, stop_after, train
from toys import Faulty, Guess, Slider

import canter
from canter import CanterError
from canter.runners.host import HostRunner


@pytest.fixture
def slow_learner(monkeypatch):
    def update(*arguments, real=HostRunner._update):
        time.sleep(0.03)
        real(*arguments)

    return lambda: monkeypatch.setattr(HostRunner, "_update", update)


@pytest.mark.parametrize(("algo", "agent"), [("appo", {"memory": "gru", "memory_size": 4}), ("sac", {})])
def test_groups_and_one_update_of_lag_repeat_whatever_the_timing(algo, agent, slow_learner):
    whole = train(Slider, algo, 400, agent, env_groups=2, out="whole")
    slow_learner()
    with pytest.raises(KeyboardInterrupt):
        train(Slider, algo, 400, agent, env_groups=2, callbacks=stop_after(150))
    canter.resume("run", env=Slider, quiet=True)
    assert_same(saved("run", "learner"), saved("whole", "learner"))
    assert {row["policy_lag"] for row in whole.metrics[1:]} == {1}
    assert len(set(saved("run", "runner")["row/obs/obs"][:, 0])) == 4


def test_free_running_lag_is_measured_and_capped(slow_learner):
    slow_learner()
    run = train(Guess, "impala", 600, max_lag=3, log_every=1)
    assert max(row["policy_lag"] for row in run.metrics) == 3
    assert saved("run", "learner")["normalizer/moments/obs/count"][0] == run.metrics[-1]["env_steps"]


@pytest.mark.parametrize(
    ("fault", "error", "message"), [("raise", ZeroDivisionError, "sensor"), ("reward", CanterError, "at step 17")]
)
def test_an_actors_error_surfaces(fault, error, message):
    with pytest.raises(error, match=message):
        train(Faulty, "impala", env_kwargs={"fault": fault}, env_groups=2, max_lag=2)
    assert status("run")["status"] == "failed"
    assert saved("run", "learner")["normalizer/moments/obs/count"][0] == 64


def test_a_run_that_overlapped_can_go_on_without():
    with pytest.raises(KeyboardInterrupt):
        train(Slider, "sac", 400, callbacks=stop_after(150))
    last = canter.resume("run", env=Slider, set={"overlap": False}, quiet=True).metrics[-1]
    assert (saved("run", "learner")["normalizer/moments/obs/count"][0], last["policy_lag"]) == (last["env_steps"], 0)
