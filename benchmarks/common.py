"""What the benchmark scripts share."""

import importlib.metadata
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import filelock
import psutil

HERE = Path(__file__).parent.absolute()
RESULTS = HERE / "results"
GOALS = {"Hopper": 3000, "HalfCheetah": 5000, "Walker2d": 4000, "Ant": 4000, "Humanoid": 5000}
"""The returns of the race."""
RL_GAMES = {
    "num_envs": 64,
    "hidden": [256, 128, 64],
    "minibatch_size": 2048,
    "learning_rate": 5e-4,
    "value_coef": 2,
    "bounds_coef": 0,
    "reward_scale": 1,
    "memory": "none",
}
"""What varies between the PPO configs that rl_games ships, apart from the rollout."""


def read(name: str) -> list[dict[str, Any]]:
    path = RESULTS / f"{name}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def record(name: str, row: dict[str, Any], key: tuple[str, ...]) -> None:
    """Keeps a result as soon as it is known, in place of any earlier one with the same `key` fields."""
    with filelock.FileLock(Path(tempfile.gettempdir(), "canter-benchmarks.lock")):
        rows = [old for old in read(name) if any(old.get(field) != row.get(field) for field in key)]
        (RESULTS / f"{name}.jsonl").write_text("".join(json.dumps(each) + "\n" for each in [*rows, row]))
    print(json.dumps(row), flush=True)


def machine(*packages: str) -> dict[str, Any]:
    versions = {name: importlib.metadata.version(name) for name in ("jax", "mujoco", *packages)}
    return {"cores": os.cpu_count(), "machine": platform.machine(), "python": platform.python_version(), **versions}


def train_in_process(arguments: list[str], cold: bool = True, inspect: Any = lambda _: None) -> dict[str, Any]:
    """Runs `canter train` as a user would. Returns its wall-clock seconds, peak memory, exit status and metrics,
    and what `inspect` makes of its folder."""
    with tempfile.TemporaryDirectory() as folder:
        cache = {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"} if cold else {}
        command = [sys.executable, "-m", "canter", "train", *arguments, "--out", f"{folder}/run", "--quiet"]
        peak, first_update = 0, None
        rows = Path(folder, "run", "seed-0" if "--seeds" in arguments else "", "metrics.jsonl")
        began = time.perf_counter()
        process = psutil.Popen(command, env=os.environ | cache)
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            if first_update is None and rows.exists() and b"gradient_norm" in rows.read_bytes():
                first_update = time.perf_counter() - began
            time.sleep(0.05)
        seconds = time.perf_counter() - began
        metrics = [json.loads(line) for line in rows.read_text().splitlines()]
        return {
            "seconds": seconds,
            "peak_bytes": peak,
            "first_update": first_update,
            "status": process.returncode,
            "metrics": metrics,
            "inspected": inspect(rows.parent),
        }


def sustained_speed(rows: list[Any]) -> float:
    """Steps a second over the last three quarters of rows that start with steps and seconds, which leaves
    start-up out."""
    first, last = rows[len(rows) // 4], rows[-1]
    return (last[0] - first[0]) / (last[1] - first[1])


def like_rl_games(settings: dict[str, Any]) -> dict[str, Any]:
    """Canter's settings for the same networks, batches and losses."""
    agent = {
        **{key: value for key, value in settings.items() if key not in ("num_envs", "hidden")},
        **dict.fromkeys(("shared", "normalize_values", "smooth_clip"), True),
        **dict.fromkeys(("normalize_rewards", "recompute_advantages"), False),
        "network": {"hidden": settings["hidden"], "activation": "elu", "norm": "none", "init": "uniform"},
        "optimizer": "adam",
        "max_learning_rate": 1e-2,
        "adapt_every": "minibatch",
        "target_kl": 0.008,
        "max_grad_norm": 1,
        "epochs": 5,
        "initial_std": 1,
        "entropy_coef": 0,
    }
    return {"num_envs": settings["num_envs"], "agent": agent}


def peer(python: str, function: str, *arguments: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        command = [python, str(HERE / "peers.py"), function, json.dumps(arguments)]
        return json.loads(
            subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1]
        )


def canter_speed(task: str, steps: int, settings: dict[str, Any]) -> float:
    assignments = [f"{key}={json.dumps(value)}" for key, value in settings.items()]
    rows = train_in_process(
        [task, "--preset", "none", "--steps", str(steps), "--set", "evaluation.episodes=0", *assignments], cold=False
    )["metrics"]
    return sustained_speed([(row["env_steps"], row["seconds"]) for row in rows[:-1]])


def compare(case: str, ours: float, **theirs: float) -> dict[str, Any]:
    ratios = {f"ratio_to_{name}": round(ours / speed, 2) for name, speed in theirs.items()}
    return {"case": case, "canter": round(ours), **{name: round(speed) for name, speed in theirs.items()}, **ratios}
