"""The peers of the race: how each is set up, and one timed run of it."""

import json
import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from typing import Any

from common import HERE, sustained_speed

Call = tuple[Any, ...]
"""A function of `peers.py`, and its arguments."""
Curve = list[tuple[int, float, float]]
"""Steps, seconds and the mean return."""

WITHOUT_END = 10**8
FEW_UPDATES = {"train_freq": 1, "gradient_steps": 2, "batch_size": 128, "learning_rate": 1e-3, "learning_starts": 2000}
_ZOO_PPO = {
    "Hopper-v4": {
        "batch_size": 32,
        "gamma": 0.999,
        "learning_rate": 9.80828e-05,
        "ent_coef": 0.00229519,
        "clip_range": 0.2,
        "n_epochs": 5,
        "gae_lambda": 0.99,
        "max_grad_norm": 0.7,
        "vf_coef": 0.835671,
    },
    "HalfCheetah-v4": {
        "batch_size": 64,
        "gamma": 0.98,
        "learning_rate": 2.0633e-05,
        "ent_coef": 0.000401762,
        "clip_range": 0.1,
        "n_epochs": 20,
        "gae_lambda": 0.92,
        "max_grad_norm": 0.8,
        "vf_coef": 0.58096,
    },
}
"""From RL Baselines3 Zoo 2.9.2."""


def rivals(task: str, seed: int) -> dict[str, list[Call]]:
    """Each peer at its published settings, once for each way to use two cores. The likely winners come first."""

    def baselines(library: str, algo: str, envs: int, settings: dict[str, Any]) -> list[Call]:
        env, threads = (task, envs, "DummyVecEnv"), (1, 2) if library == "stable_baselines3" and algo == "SAC" else (1,)
        return [("baselines", library, algo, env, settings | {"seed": seed}, WITHOUT_END, count) for count in threads]

    name = task.partition("-")[0].lower()
    if not task.endswith("-v4"):
        return {"SB3 PPO, defaults": baselines("stable_baselines3", "PPO", 1, {})}
    layouts = ["--num_workers=2", "--num_envs_per_worker=32"], []
    found = {
        "rl_games": [
            ("rl_games_file", f"mujoco/{name}_envpool.yaml", seed, WITHOUT_END, threads, True) for threads in (1, 2)
        ],
        # Its learning rate falls over its published budget of 10M steps.
        "Sample Factory": [
            ("sample_factory", f"mujoco_{name.removesuffix('2d')}", 10**7, [f"--seed={seed}", *layout])
            for layout in layouts
        ],
    }
    if task in _ZOO_PPO:
        network = {"log_std_init": -2, "ortho_init": False, "activation_fn": "relu", "net_arch": [256, 256]}
        tuned = _ZOO_PPO[task] | {"n_steps": 512, "normalize": True, "policy_kwargs": network}
        for label, library in (("SBX", "sbx"), ("SB3", "stable_baselines3")):
            found[f"{label} SAC, few updates"] = baselines(library, "SAC", 16, FEW_UPDATES)
            found[f"{label} PPO"] = baselines(library, "PPO", 1, tuned)
            found[f"{label} SAC"] = baselines(library, "SAC", 1, {})
    return found


def watch(python: str, call: Call, limit: float, enough: Callable[[Curve, bool], bool]) -> tuple[Curve, float]:
    """Runs a peer for `limit` seconds, or until its curve, and whether its window of episodes is full, are `enough`.

    Also returns the seconds, which leave out its saving and exiting.
    """
    curve, unread, began = [], b"", time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        command = [python, HERE / "peers.py", call[0], json.dumps(call[1:])]
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, bufsize=0, start_new_session=True)
        try:
            while (seconds := time.perf_counter() - began) < limit:
                if select.select([process.stdout], [], [], min(1.0, limit - seconds))[0]:
                    if not (chunk := process.stdout.read(2**16)):
                        raise RuntimeError(f"{call} ended by itself.")
                    *lines, unread = (unread + chunk).split(b"\n")
                    reports = [json.loads(line[9:]) for line in lines if line.startswith(b"PROGRESS ")]
                    for steps, score, is_full in reports:
                        curve.append((steps, time.perf_counter() - began, score))
                        if enough(curve, is_full):
                            return curve, curve[-1][1]
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    return curve, limit


def speed(curve: Curve) -> float:
    """Steps a second once it is under way, or 0 until that has been seen for a few seconds."""
    going = [row for row in curve if row[0]]
    return sustained_speed(going) if going and going[-1][1] - going[len(going) // 4][1] > 4 else 0.0
