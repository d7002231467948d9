"""The command, as a user types it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import TOYS, command, make_env, write_config
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import canter
from canter import presets, request
from canter.cli import main
from canter.core.settings import to_data
from canter.experiment import runtime
from canter.experiment.files import read_yaml
from canter.experiment.folder import read_metrics
from canter.experiment.loading import build_agent


def test_train_eval_and_the_run_folder(capsys):
    assert (
        main(
            [
                "train",
                "CartPole-v1",
                "--steps",
                "5e3",
                "--seed",
                "1",
                "--set",
                "agent.gamma=0.9",
                "agent.optimizer=adam",
            ]
        )
        == 0
    )
    (run,) = Path("runs").iterdir()
    printed = capsys.readouterr().out
    assert printed.endswith(f"The run is in {run}\nNext: canter eval {run}\n")
    assert "\x1b" not in printed
    config, rows = read_yaml(run / "config.yaml"), read_metrics(run)
    assert (config["steps"], config["num_envs"], config["agent"]["gamma"], config["agent"]["rollout"]) == (
        5000,
        32,
        0.9,
        64,
    )
    assert config["versions"]["canter"] == canter.__version__
    assert all({"env_steps", "seconds", "episode_return", "episodes", "steps_per_second"} <= set(row) for row in rows)
    events = EventAccumulator(str(run)).Reload().Scalars("episode_return")
    assert [(event.step, event.value) for event in events] == [
        (row["env_steps"], pytest.approx(row["episode_return"])) for row in rows
    ]

    assert main(["eval", str(run), "--episodes", "40", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["episodes"] == 40
    assert result["mean_return"] == result["mean_length"] > 8

    again = canter.train(run / "config.yaml", out="again", quiet=True)
    assert [row["episode_return"] for row in again.metrics] == [row["episode_return"] for row in rows]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train HalfChetah-v5", "Did you mean 'HalfCheetah-v5'"),
        ("train hopper", "Add its version: Hopper-v5"),
        ("train CartPole-v1 --algo pppo", "Did you mean 'ppo'"),
        ("train CartPole-v1 --set agent.gama=0.9", "Did you mean 'agent.gamma'"),
        ("train CartPole-v1 --set gamma=0.9", "Did you mean 'agent.gamma'"),
        ("train Hopper-v5 --set agent.epochs=3", "not a setting of sac"),
        ("train CartPole-v1 --devices 9", "JAX sees 1"),
        ("train CartPole-v1 --seeds 0", "at least 1"),
        ("train CartPole-v1 --processes 2", "go together"),
        ("train CartPole-v1 --set agent.gamma", "KEY=VALUE"),
        ("train CartPole-v1 --step 5", "Did you mean '--steps'"),
        ("train CartPole-v1 --steps -5", "at least 1"),
        ("train CartPole-v1 --steps many", "whole number"),
        ("train CartPole-v1 --num-envs 0", "at least 1"),
        ("train CartPole-v1 --num-envs 1e9", "at most 1,000,000"),
        ("train CartPole-v1 --set agent.minibatch_size=1e6", "from 1 to 2,048"),
        ("train CartPole-v1 --set agent.rollout=2e9", "agent.rollout"),
        (
            "train CartPole-v1 --set agent.network.hidden=" + ",".join(["16384"] * 500),
            "agent.network",
        ),
        ("train CartPole-v1 --set env_kwargs.gravty=3", "gravty"),
        ("train Hopper-v5 --set env_kwargs.ctrl_cost=3", "Did you mean 'ctrl_cost_weight'"),
        ("train Hopper-v5 --set env_kwargs.ctrl_cost_weight=lots", "finite number"),
        ("train CartPole-v1 --sim mujoco", "cannot run with --sim mujoco"),
        ("train CartPole-v1 --preset fast", "Unknown preset"),
        ("train CartPole-v1 --resume-if-exists", "needs --out"),
        ("train CartPole-v1 --init-from nowhere", "does not exist"),
        ("train missing.yaml", "Cannot read"),
        ("train missing.py:Env", "no file"),
        ("train no.such.module:Env", "no module"),
        (f"train {TOYS}", ":Name"),
        (f"train {TOYS}:Gues", "Did you mean 'Guess'"),
        (f"train {TOYS}:Strict", "missing a required argument"),
        (f"train {TOYS}:box", "must be a gymnasium.Env"),
        ("eval nowhere", "not a run folder"),
        ("resume .", "not a run folder"),
        ("trian", "invalid choice"),
    ],
)
def test_a_mistake_gives_one_message_and_leaves_nothing(arguments, message, capsys, tmp_path):
    assert main(arguments.split(" ")) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err
    assert not list(tmp_path.iterdir())


def test_a_mistake_has_no_traceback_in_a_real_process():
    result = command("train", f"{TOYS}:Faulty", "--set", "env_kwargs.fault=observation")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "observation nan in slot 0 at step 17" in result.stderr


@pytest.mark.parametrize("content", ["file", "folder"])
def test_what_exists_is_never_overwritten(content, capsys):
    kept = Path("out", "notes.txt") if content == "folder" else Path("out")
    kept.parent.mkdir(exist_ok=True)
    kept.write_text("mine")
    assert main(["train", "CartPole-v1", "--out", "out"]) == 2
    assert "Choose another --out" in capsys.readouterr().err
    assert kept.read_text() == "mine"


CONFIG = (
    "env: Pendulum-v1  # a comment\nsteps: 1_000_000\nagent:\n  learning_rate: 5e-4\nagent.gamma: .9\nenv_kwargs:\n"
)


@pytest.mark.parametrize(
    "content", [CONFIG.encode(), CONFIG.replace("\n", "\r\n").encode("utf-8-sig"), CONFIG.encode("utf-16")]
)
def test_check_reads_a_file_however_it_was_saved(content, capsys, tmp_path):
    Path("my config.YML").write_bytes(content)
    assert main(["check", "my config.YML", "--json", "--stop-at-return", "-2e2"]) == 0
    config = json.loads(capsys.readouterr().out)["config"]
    assert (config["steps"], config["agent"]["learning_rate"], config["agent"]["gamma"], config["stop_at_return"]) == (
        10**6,
        5e-4,
        0.9,
        -200,
    )
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"env: CartPole-v1\nseed: 1\nseed: 2\n", "line 3: found duplicate key"),
        (b"env: CartPole-v1\nagent:\n\tgamma: 1\n", "not tabs"),
        ("env: CartPole-v1 # caf\xe9 au lait\n".encode("latin-1"), "Save it as UTF-8"),
        (b"", "lines of `key: value`"),
        (b"seed: 1\n", "names no env"),
        (b"env: !!python/object/apply:os.getcwd []\n", "line 1"),
        (b"a: &a [*a, *a]\n", "expands to more than"),
        (b"#" * 300_000, "larger than"),
        (b"[" * 5000, "nested too deeply"),
    ],
    ids=range(9),
)
def test_a_bad_file_is_explained(content, message, capsys):
    Path("bad.yaml").write_bytes(content)
    assert main(["check", "bad.yaml"]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(("goal", "status"), [(3, 0), (5, 3)])
def test_a_missed_return_is_a_failure(goal, status):
    assert (
        main(
            [
                "train",
                write_config("c.yaml", f"{TOYS}:Guess", steps=3000),
                "--stop-at-return",
                str(goal),
                "--out",
                "run",
            ]
        )
        == status
    )
    last = read_metrics(Path("run"))[-1]
    assert (last["env_steps"] < 3000 and last["episodes"] >= 100 and last["episode_return"] >= goal) == (status == 0)


def test_list_names_every_preset_and_each_can_run(capsys):
    assert main(["list"]) == 0
    printed = capsys.readouterr().out
    for name in presets.names():
        assert name in printed
        for algo in presets.read(name):
            changes = {"agent.capacity": 10_000} if algo in ("sac", "dqn") else {}
            config = request.resolve(request.gather("Pendulum-v1", {"algo": algo, "preset": name}, changes, None))
            assert build_agent(algo, config.agent).resolve(make_env("Pendulum-v1").spec, config.num_envs or 16).horizon
            config = to_data(config)
            assert (config["preset"], config["algo"]) == (name, algo)


def test_help_loads_no_heavy_library():
    script = (
        "import sys, canter.cli; canter.cli._parse(['list']); print({'jax', 'numpy', 'gymnasium'} & set(sys.modules))"
    )
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "set()\n"
    )


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_bar():
    ours, theirs = os.openpty()
    line = [sys.executable, "-m", "canter", "train", write_config("c.yaml", f"{TOYS}:Guess", steps=500)]
    with subprocess.Popen(line, stdout=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "100"}) as process:
        os.close(theirs)
        shown = b""
        while b"Next:" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert process.returncode == 0
    assert "━".encode() in shown


def test_an_unused_gpu_is_pointed_out(monkeypatch, caplog):
    monkeypatch.setattr(runtime, "visible_gpus", lambda: ["0"])
    runtime.notice_unused_gpu()
    assert not caplog.text  # the user asked for the CPU
    monkeypatch.delenv("JAX_PLATFORMS")
    runtime.notice_unused_gpu()
    assert "jax[cuda13]" in caplog.text


def test_a_value_that_the_user_sets_is_not_scheduled_away_by_the_preset():
    preset, own = (
        request.resolve(request.gather("Hopper-v5", {}, changes, None)).agent for changes in ({}, {"agent.gamma": 0.9})
    )
    assert ("final_gamma" in preset, "final_gamma" in own, own["n_step"]) == (True, False, preset["n_step"])
