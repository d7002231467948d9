"""What the benchmark scripts share."""

import importlib.metadata
import json
import os
import platform
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import filelock
import psutil

RESULTS = Path(__file__).parent / "results"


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


def train_in_process(arguments: list[str], cold: bool = True) -> dict[str, Any]:
    """Runs `canter train` as a user would. Returns its wall-clock seconds, peak memory, exit status and metrics."""
    with tempfile.TemporaryDirectory() as folder:
        cache = {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"} if cold else {}
        command = [sys.executable, "-m", "canter", "train", *arguments, "--out", f"{folder}/run", "--quiet"]
        rows, peak, first_update = Path(folder, "run", "metrics.jsonl"), 0, None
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
        }


def sustained_speed(rows: list[tuple[float, float]]) -> float:
    """Steps a second over the last three quarters of (steps, seconds) rows, which leaves start-up out."""
    (steps, seconds), (last_steps, last_seconds) = rows[len(rows) // 4], rows[-1]
    return (last_steps - steps) / (last_seconds - seconds)
