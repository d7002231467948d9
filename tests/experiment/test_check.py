"""`canter check` on envs with the usual mistakes, and logging to Weights & Biases."""

from pathlib import Path

import numpy as np
import pytest
from helpers import train
from toys import Counter, Faulty, Guess, box

import canter
from canter import CanterError


class Overflows(Guess):
    def __init__(self):
        super().__init__()
        self.observation_space = box(2, limit=5)


class Unseeded(Guess):
    def reset(self, *, seed=None, options=None):
        self.np_random = np.random.default_rng()
        return super().reset()


@pytest.mark.parametrize(
    ("env", "words"),
    [
        (Overflows, "obs[1] was 7, outside -5 to 5"),
        (Unseeded, "runs will not repeat"),
        (lambda: Counter(reuses_array=True), "into the array of the one before"),
        (lambda: Counter(length=-1), "no time limit"),
    ],
)
def test_each_mistake_gets_its_own_warning(env, words):
    (warning,) = canter.check(env, num_envs=2)["warnings"]
    assert words in warning


@pytest.mark.parametrize("env", [Guess, "Pendulum-v1", "Hopper-v5"])
def test_a_sound_env_gets_none(env):
    report = canter.check(env, num_envs=2)
    assert (report["warnings"], report["steps_per_second"] > 100) == ([], True)


def test_a_nan_is_an_error():
    with pytest.raises(CanterError, match="observation nan in slot 0 at step 17"):
        canter.check(Faulty, env_kwargs={"fault": "observation"})


def test_weights_and_biases_gets_every_row_and_a_run_folder_cannot_turn_it_on(monkeypatch, tmp_path):
    pytest.importorskip("wandb")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    run = train(Guess, wandb="team/project")
    (log,) = Path("run/wandb").glob("offline-run-*/*.wandb")
    assert log.read_bytes().count(b"steps_per_second") >= len(run.metrics) == 5
    assert {"kl", "clip_fraction", "explained_variance", "gradient_norm"} <= set(run.metrics[-1])
    canter.resume("run", env=Guess, steps=400, quiet=True)
    assert len(list(Path("run/wandb").glob("offline-run-*"))) == 1
