"""Probe L: workers that raise, exit or hang."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from helpers import TESTS, assert_same, make_agent, make_env, rollouts, saved, status, train
from toys import Faulty, Guess

import canter
from canter.envs.batches import Resources
from canter.envs.lookup import find_env
from canter.envs.serial import SerialEnv
from canter.envs.workers import WorkerEnv, WorkerError


def workers():
    return [child for child in psutil.Process().children() if "popen_loky" in " ".join(child.cmdline())]


def test_workers_give_the_rows_of_one_process():
    source, results = find_env(lambda: Guess(discrete=False), {}, "workers"), []
    for env in (source.make(5, Resources(2)), make_env(Guess, 5, discrete=False)):
        with contextlib.closing(env):
            agent, state = make_agent("ppo", env)
            results.append(rollouts(env, agent.policy(state), 12)[0])
    assert_same(*results)
    assert not workers()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", r"(?s)toys.py.*ZeroDivisionError: the sensor broke.*env slot 0"),
        ("exit", "slots 0 to 1 exited with code 7"),
        ("hang", r"(?s)did not answer.*time.sleep"),
    ],
)
def test_a_broken_worker_ends_the_run_promptly(fault, message):
    began = time.monotonic()
    with pytest.raises(WorkerError, match=message):
        train(Faulty, env_kwargs={"fault": fault, "at": 40}, sim="workers", threads=2, env_timeout=2)
    assert time.monotonic() - began < 60
    assert not workers()
    assert status("run")["status"] == "failed"
    assert saved("run", "policy")["normalizer/moments/obs/count"][0] == 128
    assert canter.load("run").predict([0, 7])[0] in (0, 1)


def test_workers_are_chosen_only_where_they_pay():
    class Slow(Guess):
        def step(self, action):
            time.sleep(0.002)
            return super().step(action)

    for env, steps, kind in ((Slow, 100_000, WorkerEnv), (Slow, 100, SerialEnv), (Guess, 10_000, SerialEnv)):
        with contextlib.closing(find_env(env, {}, None).make(8, Resources(2, steps=steps))) as batch:
            assert type(batch) is kind


def test_a_script_without_a_main_guard_runs_once_and_leaves_no_worker_when_killed():
    Path("script.py").write_text(
        "import os, psutil, helpers, toys\n"
        "print('started', flush=True)\n"
        "class Own(toys.Guess): pass\n"
        "def die(row, policy):\n"
        "    print(*(child.pid for child in psutil.Process().children()), flush=True)\n"
        "    psutil.Process().kill()\n"
        "helpers.train(Own, sim='workers', threads=2, callbacks=[die])\n"
    )
    result = subprocess.run(
        [sys.executable, "script.py"],
        env=os.environ | {"PYTHONPATH": str(TESTS)},
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    started, *children = result.stdout.split()
    assert started == "started"
    assert len(children) >= 2
    for pid in map(int, children):
        with contextlib.suppress(psutil.NoSuchProcess):
            deadline = time.monotonic() + 10
            while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
                time.sleep(0.05)


class Curriculum(Guess):
    level, progress = 0, 0.0

    def set_progress(self, progress):
        self.progress = progress

    def save_state(self):
        return {"level": self.level}

    def load_state(self, state):
        self.level = state["level"]

    def step(self, action):
        *result, _ = super().step(action)
        self.level += 1
        return *result, {"metrics": {"level": self.level, "progress": self.progress}} if result[2] else {}


@pytest.mark.parametrize("sim", ["serial", "workers"])
def test_a_curriculum_hears_progress_keeps_its_state_and_reports(sim, caplog):
    before = train(Curriculum, steps=2000, sim=sim).metrics[-1]
    after = canter.resume("run", steps=2600, env=Curriculum, quiet=True).metrics[-1]
    assert before["episode/progress"] == pytest.approx(0.9, abs=0.05)
    assert after["episode/level"] == pytest.approx(before["episode/level"] + 150, abs=20)
    assert "episodes restart" in caplog.text
