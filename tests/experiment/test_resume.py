"""Runs that are stopped, killed, edited or short of disk."""

import errno
import os
import random
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
from helpers import TESTS, TOYS, assert_same, command, saved, status, stop_after, train, wait_for_new_rows, write_config
from toys import Guess, Slider

import canter
from canter import CanterError
from canter.experiment import files
from canter.experiment.folder import read_metrics

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


def assert_tidy(reference):
    assert [row["env_steps"] for row in read_metrics(Path("run"))] == [row["env_steps"] for row in reference.metrics]
    assert not list(Path("run").rglob("*.tmp"))
    assert_same(saved("run", "learner"), saved(reference.path, "learner"))


@pytest.mark.parametrize("task", ["Hopper-v5", "Ant-v5"])
def test_native_tasks_resume_bit_for_bit_with_schedules_on(task):
    settings = {
        "preset": "none",
        "steps": 1500,
        "agent": {"schedule": "adaptive", "final_target_kl": 1e-3, "optimizer": "soap"},
    }
    whole = train(task, out="whole", threads=2, **settings)
    for steps in (400, 900):
        with pytest.raises(KeyboardInterrupt):
            train(task, callbacks=stop_after(steps), resume_if_exists=True, threads=1, **settings)
    canter.resume("run", quiet=True)
    assert_tidy(whole)


@pytest.mark.slow
@posix_only
def test_kills_at_random_moments_leave_a_run_that_resumes():
    write_config(
        "c.yaml", f"{TOYS}:Slider", "sac", steps=6000, checkpoint={"every_seconds": 0}, evaluation={"every": 500}
    )
    whole, rng, known = canter.train("c.yaml", out="whole", quiet=True), random.Random(0), 0
    for _ in range(3):
        with command("train", "c.yaml", "--out", "run", "--resume-if-exists", start=True) as process:
            wait_for_new_rows(process, known)
            with pytest.raises(CanterError, match="Another process is training"):
                os.kill(process.pid, signal.SIGSTOP) or canter.train("c.yaml", out="run", resume_if_exists=True)
            os.kill(process.pid, signal.SIGCONT)
            time.sleep(rng.uniform(0, 0.05))
            process.kill()
        known = len(read_metrics(Path("run")))
        assert status("run")["status"] == "running"
    canter.train("c.yaml", out="run", resume_if_exists=True, quiet=True)
    assert_tidy(whole)


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGUSR2"])
def test_a_signal_saves_first(name):
    with command(
        "train", write_config("c.yaml", f"{TOYS}:Slider", steps=1e9, log_every=100), "--out", "run", start=True
    ) as process:
        wait_for_new_rows(process)
        process.send_signal(signal.Signals[name])
        out, err = process.communicate()
    assert process.returncode == 128 + signal.Signals[name]
    assert "To go on: canter resume run --env" in out
    assert "Traceback" not in err
    assert status("run") == {"status": "interrupted", "reason": name}
    assert saved("run", "runner")["env_steps"] >= read_metrics(Path("run"))[-1]["env_steps"]


@posix_only
def test_a_second_ctrl_c_exits_at_once():
    config = write_config("c.yaml", f"{TOYS}:Faulty", steps=1000, env_kwargs={"fault": "hang", "at": 60})
    with command("train", config, "--out", "run", start=True) as process:
        wait_for_new_rows(process)
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        while "again" not in process.stderr.readline():
            assert process.poll() is None
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == -signal.SIGINT


@pytest.mark.parametrize("writes", [9, 14, 22, 33])
def test_a_full_disk_leaves_a_run_that_resumes(writes, monkeypatch):
    settings = {"algo": "sac", "steps": 300, "checkpoint": {"every_seconds": 0}}
    whole, write, remaining = train(Slider, out="whole", **settings), files.write_durably, iter(range(writes))

    def fill_up(path, content):
        full = next(remaining, None) is None
        write(path, content[: len(content) // 2] if full else content)
        if full:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(files, "write_durably", fill_up)
    with pytest.raises(CanterError, match=r"No space left.*fix that, then run `canter resume run`"):
        train(Slider, **settings)
    monkeypatch.setattr(files, "write_durably", write)
    assert not list(Path("run").rglob("*.tmp"))
    canter.resume("run", env=Slider, quiet=True)
    assert_tidy(whole)


@pytest.fixture
def robot(request):
    """A run of a user's own files: a task, a module that it imports, and a model."""
    helper = f"rewards_{abs(hash(request.node.name))}"
    shutil.copy(TESTS / "slider.xml", "robot.xml")
    Path(f"{helper}.py").write_text("WEIGHT = 1.0\n")
    Path("robot.py").write_text(
        f"import toys\nfrom {helper} import WEIGHT\n\nclass Robot(toys.Slider):\n    model_file = 'robot.xml'\n    "
        "frame_skip = 2\n"
    )
    train("robot.py:Robot", evaluation={"episodes": 2})
    return helper


def edit(path, old, new):
    Path(path).write_text(Path(path).read_text().replace(old, new))


@pytest.mark.parametrize(
    ("path", "old", "new", "message"),
    [
        ("robot.py", "= 2", "= 3", "the source file robot.py has changed"),
        ("{helper}.py", "1.0", "2.0", r"the source file rewards_\d+.py has changed"),
        ("robot.xml", 'gear="10"', 'gear="11"', "the model file robot.xml has changed"),
        ("run/config.yaml", "gamma: 0.99", "gamma: 0.9", "agent.gamma was 0.99 and is now 0.9"),
    ],
)
def test_resume_names_what_changed_and_goes_on_only_when_told(robot, path, old, new, message, caplog):
    edit(path.format(helper=robot), old, new)
    rows = Path("run/metrics.jsonl").read_bytes()
    with pytest.raises(CanterError, match=f"{message}.*--force"):
        canter.resume("run", env="robot.py:Robot", steps=400)
    assert (Path("run/metrics.jsonl").read_bytes(), status("run")["status"]) == (rows, "finished")
    canter.resume("run", env="robot.py:Robot", steps=400, force=True, quiet=True)
    assert "Going on although" in caplog.text
    assert canter.resume("run", env="robot.py:Robot", steps=500, quiet=True).metrics[-1]["env_steps"] >= 500


def test_comments_and_a_move_are_not_changes(robot):
    edit("robot.py", "class", "# a note\nclass")
    Path("run").rename("moved")
    assert canter.resume("moved", env="robot.py:Robot", steps=400, quiet=True).metrics[-1]["env_steps"] >= 400


def test_a_finished_run_is_neither_overwritten_nor_repeated():
    rows = train(Guess).metrics
    with pytest.raises(CanterError, match="already holds a run"):
        train(Guess)
    with pytest.raises(CanterError, match="seed was 0 and is now 1"):
        train(Guess, resume_if_exists=True, seed=1)
    assert train(Guess, resume_if_exists=True).metrics == rows
    assert status("run") == {"status": "finished", "reason": "steps"}


def test_a_new_total_bends_the_schedule_without_a_jump():
    with pytest.raises(KeyboardInterrupt):
        train(Slider, steps=2000, agent={"schedule": "linear", "learning_rate": 1e-2}, callbacks=stop_after(1000))
    rates = [
        row["learning_rate"]
        for row in canter.resume("run", env=Slider, steps=5000, quiet=True).metrics
        if "learning_rate" in row
    ]
    assert rates == sorted(rates, reverse=True)
    assert max(before - after for before, after in zip(rates, rates[1:], strict=False)) < 4e-4  # noqa: RUF007
    assert rates[-1] < 1e-4 < rates[-4]


def test_seconds_add_up_without_the_downtime(monkeypatch):
    first = train(Guess, steps=1e9, max_seconds=0.01)
    assert first.reason == "max_seconds"
    now = time.perf_counter
    monkeypatch.setattr(time, "perf_counter", lambda: now() + 1000)
    began, rows = now(), canter.resume("run", env=Guess, steps=500, quiet=True).metrics
    assert first.metrics[-1]["seconds"] < rows[-1]["seconds"] < first.metrics[-1]["seconds"] + now() - began + 0.5


def test_a_callback_can_end_the_run():
    seen = []
    run = train(
        Guess,
        steps=1e6,
        log_every=1,
        callbacks=[lambda row, policy: seen.append(policy.predict([1, 7])[0]) or row["env_steps"] < 100],
    )
    assert (run.reason, len(seen), len(run.metrics)) == ("callback", 2, 2)


def test_another_task_with_the_same_spaces_is_a_change():
    train("InvertedPendulum-v4")
    with pytest.raises(CanterError, match="the env's id has changed"):
        canter.resume("run", env="InvertedPendulum-v5", steps=999)


def test_a_finished_run_whose_checkpoints_were_deleted_keeps_its_metrics():
    rows = train(Guess).metrics
    for checkpoint in Path("run/checkpoints").iterdir():
        shutil.rmtree(checkpoint)
    with pytest.raises(CanterError, match="checkpoints are gone"):
        train(Guess, resume_if_exists=True)
    assert read_metrics(Path("run")) == rows


def test_a_run_killed_before_its_first_checkpoint_starts_again():
    whole = train(Slider, out="whole")
    with pytest.raises(SystemExit):
        train(Slider, callbacks=[lambda row, _: row["env_steps"] < 150 or sys.exit()])
    with pytest.raises(CanterError, match="seed was 0"):
        train(Slider, resume_if_exists=True, seed=1)
    canter.resume("run", env=Slider, quiet=True)
    assert_tidy(whole)
