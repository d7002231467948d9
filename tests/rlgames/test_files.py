import math
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from helpers import TOYS, assert_same, saved
from samples import CENTRAL, DISCRETE, PPO, SAC, cnn, rnn, write
from toys import Strict, box

import canter
from canter import CanterError, cli
from canter.experiment.files import parse_yaml, read_yaml


def converted(*changes, **options):
    return parse_yaml(canter.convert(write(*changes), **options), "")


def test_the_file_and_its_conversion_train_alike_and_a_missed_score_is_no_failure(capsys):
    assert cli.main(["convert", write({"config.seq_len": 16, "network.mlp.regularizer.name": "None"})]) == 0
    Path("own.yaml").write_text(text := capsys.readouterr().out)
    assert (text.count("config.seq_len"), text.count("network.mlp.regularizer.name")) == (1, 1)
    for name in ("file", "own"):
        assert cli.main(["train", f"{name}.yaml", "--out", name, "--set", "evaluation.episodes=0"]) == 0
    assert_same(saved("file", "learner"), saved("own", "learner"))
    config = read_yaml(Path("file/config.yaml"))
    assert (config["steps"], config["seed"], config["agent"]["learning_rate"]) == (2 * 8 * 4, 3, 5e-4)


@pytest.mark.parametrize(
    ("changes", "observation", "action"),
    [
        ((CENTRAL, rnn("gru")), spaces.Dict(obs=box(3), states=box(5)), box(2, limit=1)),
        ((DISCRETE, cnn("conv1d", (4, 3, 2, 1)), {"network.separate": True}), box(2, 9), spaces.Discrete(3)),
        ((SAC,), box(3), box(2, limit=1)),
    ],
)
def test_a_sample_runs_two_updates_on_a_stand_in(changes, observation, action):
    run = canter.train(write(*changes), env=lambda: Strict(observation, action), quiet=True, evaluation={"episodes": 0})
    assert math.isfinite(run.metrics[-1]["gradient_norm"])
    if CENTRAL in changes:
        counts = [saved(run.path, "learner")[f"training/optimizers/{part}/0/count"] for part in (0, 1)]
        assert counts[1] == 3 * counts[0]  # three passes of two minibatches, against two of one


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"config.lr_schedule": "polynom_decay"}, {"schedule": "constant"}),
        ({"config.schedule_type": "standard_epoch"}, {"schedule": "constant"}),
        ({"config.schedule_type": "standard"}, {"adapt_every": "epoch"}),
        ({"config.lr_schedule": "linear", "config.schedule_entropy": True}, {"final_entropy_coef": 1e-4}),
        ({"config.lr_schedule": "linear", "config.max_epochs": -1}, {"schedule": "constant"}),
        ({"config.bound_loss_type": "regularization"}, {"bounds_coef": None}),
        ({"config.truncate_grads": False}, {"max_grad_norm": None}),
        ({"config.minibatch_size_per_env": 2}, {"minibatch_size": 32}),
        ({"config.reward_shaper": {"shift_value": 1, "scale_value": 1, "log_val": True}}, {"reward_shift": None}),
        (SAC | {"config.utd_ratio": 0.5}, {"updates_per_step": 0.5, "warmup_steps": 4, "target_entropy": -1}),
    ],
)
def test_traps(change, expected):
    agent = converted(change)["agent"]
    assert {key: agent.get(key) for key in expected} == expected


def test_self_play():
    rules = {"update_score": 0.1, "games_to_check": 100, "env_update_num": 2}
    own = converted(DISCRETE, {"config.self_play_config": rules}, env="pgx/connect_four")["self_play"]
    assert own == {"enabled": True, "pool_size": 2, "promote_score": 0.1, "score": "return", "games": 100}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"network.name": "tcnnnet"}, "'tcnnnet', a network from outside rl_games"),
        ({"config.normalize_rms_advantage": True}, "no equivalent of params.config.normalize_rms_advantage"),
        ({"network.space.continuous.mu_activation": "tanh"}, "mu_activation: tanh"),
        ({"config.gamma": "high"}, "params.config.gamma must be a finite number"),
        ({"config.e_clip": ""}, "params.config.e_clip is missing"),
        ({"config.tau": "${....task.lambda}"}, "tau: .* cannot be filled in"),
    ],
)
def test_what_cannot_be_kept_is_named(change, words):
    with pytest.raises(CanterError, match=words):
        converted(change)


def test_a_missing_env_is_an_error_only_of_train_and_check(monkeypatch):
    assert converted({"config.env_name": "rlgpu"})["env"] == ""
    with pytest.raises(CanterError, match=r"'rlgpu', which only its own project .* --env"):
        canter.check("file.yaml")
    assert cli.main(["check", "file.yaml", "--env", f"{TOYS}:Slider"]) == 0
    monkeypatch.setattr("canter.core.extras.installed", lambda _: False)
    assert converted({"config.env_name": "brax", "config.env_config.env_name": "ant"})["env"] == "brax/ant"
    with pytest.raises(CanterError, match="needs the package brax"):
        canter.train("file.yaml")


def test_the_isaac_styles():
    style = {
        "seed": "${...seed}",
        "load_path": "${...nowhere}",
        "env": {"clip_observations": 2.0, "clip_actions": 3.0},
        "config.name": "${resolve_default:Ant,${....experiment}}",
        "config.full_experiment_name": "${.name}",
        "config.num_actors": "${....task.env.numEnvs}",
        "config.max_epochs": "${resolve_default:3,${....max_iterations}}",
        "config.minibatch_size": "${.horizon_length}",
        "network.space.continuous.sigma_init.val": 3,
    }
    config = converted(style, num_envs=6)
    assert (config["num_envs"], config["iterations"], config["agent"]["minibatch_size"]) == (6, 3, 8)
    policy = canter.train("file.yaml", env=lambda: Strict(box(1), box(1)), num_envs=2, quiet=True).policy
    assert policy.predict([2.0])[0] == policy.predict([200.0])[0] != policy.predict([1.0])[0]
    assert np.unique(policy.predict(np.zeros((99, 1)), deterministic=False)[0])[[0, -1]].tolist() == [-3, 3]


def test_a_file_reads_the_same_however_it_was_saved(caplog):
    Path("file.yaml").write_text(PPO)
    clean = canter.convert("file.yaml")
    untidy = ("# mine\n" + PPO.replace("0.99", "0.99  # horizon").replace("True", "yes") + "    tau: 0.95\n").replace(
        "\n", "\r\n"
    )
    for encoding in ("utf-8-sig", "utf-16"):
        Path("file.yaml").write_bytes(untidy.encode(encoding))
        assert canter.convert("file.yaml") == clean
    assert "tau is repeated on line 46" in caplog.text
    for ending, words in (("    tau: 0.9\n", 'line 45: found duplicate key "tau"'), ("   oops: [\n", "line 45")):
        Path("file.yaml").write_text(PPO + ending)
        with pytest.raises(CanterError, match=words):
            canter.convert("file.yaml")


def test_the_runners_flags(capsys):
    write({"config.full_experiment_name": "mine", "config.player": {"games_num": 3, "deterministic": False}})
    flags = ["--train", "--file", "file.yaml", "--seed", "9", "--num_actors", "8", "--sigma", "-1"]
    assert cli.main(["rl-games", *flags]) == 0
    config = read_yaml(Path("runs/mine/config.yaml"))
    assert (config["seed"], config["num_envs"], config["agent"]["initial_std"]) == (9, 8, math.exp(-1))
    assert cli.main(["rl-games", "-p", "-f", "file.yaml", "-c", "runs/mine"]) == 0
    assert "over 3 episodes" in capsys.readouterr().out
