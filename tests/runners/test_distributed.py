"""Several devices, and several processes on loopback. SGD is used because Adam would hide an error of scale."""

import contextlib
import os
import signal
import socket
from pathlib import Path

import numpy as np
import pytest
from helpers import TOYS, command, saved, status, wait_for_new_rows, write_config

import canter
from canter.experiment.folder import read_metrics

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not hasattr(os, "uname"), reason="JAX has no CPU collectives on Windows"),
]


def config(env, algo="ppo", steps=400):
    return write_config(
        "c.yaml",
        f"{TOYS}:{env}",
        algo,
        {"optimizer": "sgd"},
        steps=steps,
        env_kwargs={"discrete": False},
        evaluation={"episodes": 0},
        overlap=False,
    )


def assert_like_one_device():
    canter.train("c.yaml", out="one", quiet=True)
    for name, array in saved("one", "learner").items():
        np.testing.assert_allclose(saved("run", "learner")[name], array, atol=1e-4, err_msg=name)


@contextlib.contextmanager
def cluster(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        flags = ["--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--processes", 2, "--process-id"]
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(command(*arguments, *flags, index, start=True)) for index in range(2)]
        for process in processes:
            stack.callback(process.kill)
        yield processes


def finish(processes):
    errors = [process.communicate(timeout=200)[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], errors


@pytest.mark.parametrize(("env", "algo"), [("Sign", "ppo"), ("Sign", "sac"), ("Guess", "ppo")])
def test_two_devices_make_the_updates_of_one_and_the_run_resumes_on_one(env, algo, monkeypatch):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
    result = command("train", config(env, algo), "--out", "run", "--devices", 2)
    assert (result.returncode, result.stderr) == (0, "")
    assert_like_one_device()
    assert canter.resume("run", env=f"{TOYS}:{env}", steps=600, quiet=True).metrics[-1]["env_steps"] >= 600


def test_two_processes_make_the_updates_of_one_device():
    with cluster("train", config("Sign"), "--out", "run") as processes:
        finish(processes)
    assert_like_one_device()


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL] if hasattr(signal, "SIGKILL") else [])
def test_stopping_one_process_stops_all_and_the_run_resumes(stop):
    with cluster(
        "train", config("Guess", steps=1e9), "--out", "run", "--set", "log_every=100", "checkpoint.every_seconds=0"
    ) as processes:
        wait_for_new_rows(processes[0])
        processes[1].send_signal(stop)
        for process in processes:
            process.communicate(timeout=200)
    if stop == signal.SIGTERM:
        assert [process.returncode for process in processes] == [128 + stop] * 2
        assert status("run") == {"status": "interrupted", "reason": "SIGTERM"}
    assert processes[0].returncode != 0
    steps = int(saved("run", "runner")["env_steps"]) + 3000
    with cluster(
        "resume", "run", "--env", f"{TOYS}:Guess", "--steps", steps, "--set", "checkpoint.every_seconds=60"
    ) as processes:
        finish(processes)
    last = read_metrics(Path("run"))[-1]
    assert (
        saved("run", "learner")["normalizer/moments/obs/count"][0] == last["env_steps"] >= steps
    )  # both processes' rows
