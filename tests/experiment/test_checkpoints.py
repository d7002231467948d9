"""Probe P, and what is kept."""

import io
import json
import shutil
import zlib
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import safetensors.numpy
from helpers import TESTS, assert_same, latest, saved, stop_after, train
from toys import Guess, Slider, Switch

import canter
from canter import CanterError
from canter.experiment import files, saver
from canter.experiment.evaluation import PeriodicEvaluation

OFTEN = {"every_seconds": 0}


def edit_record(checkpoint, change):
    record = json.loads((checkpoint / "checkpoint.json").read_text())
    change(record)
    (checkpoint / "checkpoint.json").write_text(json.dumps(record))


def replace_policy(content):
    (latest("run") / "policy.safetensors").write_bytes(content)
    edit_record(latest("run"), lambda record: record["files"].update(policy=zlib.crc32(content)))


@pytest.mark.parametrize(
    "run",
    sorted(path.parent for path in TESTS.glob("fixtures/*/*/config.yaml")),
    ids=lambda run: f"{run.parent.name}-{run.name}",
)
def test_runs_of_every_released_format_open_whole(run):
    expected = json.loads((run.parent / "expected.json").read_text())[run.name]
    shutil.copytree(run, "run")
    for which in ("latest", "best"):
        np.testing.assert_allclose(
            canter.load("run", which).predict(np.array(expected["observations"]))[0], expected[which], atol=1e-5
        )
    resumed = canter.resume("run", steps=expected["steps"] + 200, quiet=True)
    assert (
        saved("run", "learner")["normalizer/moments/obs/count"][0]
        == resumed.metrics[-1]["env_steps"]
        > expected["steps"]
    )


def test_a_newer_format_is_refused_by_name():
    train(Guess, checkpoint=OFTEN)
    edit_record(latest("run"), lambda record: record.update(format_version=99))
    for attempt in (lambda: canter.load("run"), lambda: canter.resume("run", env=Guess, steps=999)):
        with pytest.raises(CanterError, match=r"format 99, and this Canter reads up to format 1\. Upgrade"):
            attempt()


def test_foreign_content_fails_clearly():
    train(Guess)
    arrays, pickled = saved("run", "policy"), io.BytesIO()
    replace_policy(safetensors.numpy.save(arrays | {"actor/head/linear/bias": np.zeros(9, np.float32)}))
    with pytest.raises(CanterError, match=r"'actor/head/linear/bias' is float32\[9\]"):
        canter.load("run")
    np.save(pickled, np.array([{"an": "object"}]))
    replace_policy(pickled.getvalue())
    with pytest.raises(CanterError, match="damaged"):
        canter.load("run")


@pytest.mark.parametrize("name", ["policy.safetensors", "checkpoint.json"])
def test_a_cut_off_only_checkpoint_is_an_error_and_stays_as_it_is(name):
    train(Guess)
    path = latest("run") / name
    path.write_bytes(path.read_bytes()[:200])
    before = {file: file.read_bytes() for file in Path("run").rglob("*") if file.is_file()}
    for attempt in (lambda: canter.load("run"), lambda: canter.resume("run", env=Guess, steps=999)):
        with pytest.raises(CanterError, match=f"{name} is.* cut off"):
            attempt()
    assert before == {file: file.read_bytes() for file in Path("run").rglob("*") if file.is_file()}


@pytest.mark.parametrize("victim", ["step-*/learner.safetensors", "replay/*"])
def test_a_damaged_newest_checkpoint_falls_back_loudly(victim, caplog):
    whole = train(Switch, "dqn", 400, checkpoint=OFTEN, out="whole")
    with pytest.raises(KeyboardInterrupt):
        train(Switch, "dqn", 400, checkpoint=OFTEN, callbacks=stop_after(200))
    path = max(Path("run/checkpoints").glob(victim))
    path.write_bytes(path.read_bytes()[:-1] + b"!")
    resumed = canter.resume("run", env=Switch, quiet=True)
    assert "Falling back to" in caplog.text
    assert_same(saved("run", "learner"), saved("whole", "learner"))
    assert [row["env_steps"] for row in resumed.metrics] == [row["env_steps"] for row in whole.metrics]


@pytest.mark.parametrize(
    "reference",
    [
        "os:mkdir",
        "pathlib:Path",
        "payload:Env",
        "run/payload.py:Env",
        "numpy.f2py.__main__:main",
        "numpy:save",
        "payload:Env-v0",
    ],
)
def test_a_folder_that_names_code_runs_none_of_it(reference, monkeypatch):
    train(Guess)
    Path("run/payload.py").write_text("open('executed', 'w')\nimport toys\nclass Env(toys.Guess): pass\n")
    monkeypatch.syspath_prepend("run")

    def tamper(change):
        edit_record(latest("run"), lambda record: change(record["config"]))
        Path("run/config.yaml").write_text(
            files.format_yaml(json.loads((latest("run") / "checkpoint.json").read_text())["config"])
        )

    tamper(lambda config: config.update(env=reference, env_kwargs={"path": "executed"}))
    for attempt in (canter.eval, canter.resume):
        with pytest.raises(CanterError, match="not trusted"):
            attempt("run")
    tamper(
        lambda config: config.update(env="CartPole-v1", env_kwargs={}, agent=config["agent"] | {"optimizer": reference})
    )
    with pytest.raises(CanterError, match="Unknown optimiser"):
        canter.resume("run")
    for key in ("network", "network.custom"):
        custom = {"custom": reference} if key == "network" else reference
        tamper(lambda config, extra={key: custom}: config.update(agent={"gamma": 0.5} | extra))
        for attempt in (
            canter.load,
            canter.eval,
            canter.resume,
            lambda run: canter.train(Guess, init_from=run, out="child"),
        ):
            with pytest.raises(CanterError, match="not trusted"):
                attempt("run")
    assert not Path("executed").exists()


def test_an_installed_env_class_is_followed():
    train(gymnasium.envs.registration.load_env_creator("gymnasium.envs.classic_control:CartPoleEnv"))
    assert canter.eval("run", episodes=3)["mean_return"] >= 8


def test_an_id_is_stored_only_if_it_rebuilds_the_env():
    train(lambda: gymnasium.wrappers.TimeLimit(gymnasium.make("Pendulum-v1", g=1.0), 5), out="wrapped")
    with pytest.raises(CanterError, match="Pass it again"):
        canter.eval("wrapped")
    train("Pendulum-v1", env_kwargs={"max_episode_steps": 5})
    assert canter.eval("run")["mean_length"] == 5


def test_two_latest_the_best_and_the_milestones_are_kept(monkeypatch):
    scores, policies = iter([1, 5, 2, 3, 4, 6]), []
    monkeypatch.setattr(PeriodicEvaluation, "score", lambda _, policy, __: policies.append(policy) or (next(scores), 0))
    settings = {"checkpoint": OFTEN | {"milestones": [200, 300]}, "evaluation": {"every": 250}}
    with pytest.raises(KeyboardInterrupt):
        train(Slider, steps=1000, callbacks=stop_after(800), **settings)
    canter.resume("run", env=Slider, quiet=True)
    kinds = sorted(path.name.partition("-")[0] for path in Path("run/checkpoints").iterdir())
    assert kinds == ["best", "milestone", "milestone", "step", "step"]
    assert_same(canter.load("run", "best").module, policies[1])
    assert 64 < canter.load("run", 300).module.normalizer.moments["obs"].count[0] < 364
    final = canter.resume("run", env=Slider, steps=1300, quiet=True)
    assert_same(canter.load("run", "best").module, final.policy.module)


def test_replay_is_saved_in_segments_that_are_dropped_once_overwritten_and_load_reads_none(monkeypatch):
    monkeypatch.setattr(saver, "SEGMENT_BYTES", 2000)
    train(Switch, "dqn", 3000, {"capacity": 400}, out="whole")
    with pytest.raises(KeyboardInterrupt):
        train(Switch, "dqn", 3000, {"capacity": 400}, callbacks=stop_after(2000))
    segments = [safetensors.numpy.load_file(path) for path in Path("run/checkpoints/replay").iterdir()]
    assert len(segments) > 3
    assert 400 <= sum(segment["rows/valid"].size for segment in segments) < 600
    run = canter.resume("run", env=Switch, quiet=True)
    assert_same(saved("run", "learner"), saved("whole", "learner"))
    shutil.rmtree("run/checkpoints/replay")
    assert_same(canter.load("run").module, run.policy.module)
