"""What a sweep costs beyond its runs, and what a population gains.

python benchmarks/sweeps.py overhead     # on a quiet machine
python benchmarks/sweeps.py population
"""

import concurrent.futures
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from common import machine, record

import canter

CANTER = [sys.executable, "-m", "canter"]


def sweep(folder: Path, name: str, content: dict[str, Any]) -> list[dict[str, Any]]:
    (file := folder / f"{name}.yaml").write_text(json.dumps(content))
    return canter.sweep(file, out=folder / name, quiet=True)


def overhead(folder: Path) -> dict[str, Any]:
    """The ideal is the same eight runs as plain commands, two at a time with a core each. Both start cold."""
    base = {"env": "Hopper-v5", "algo": "ppo", "steps": 100_000}
    grid = {"agent.learning_rate": [1e-3, 2e-3], "agent.gamma": [0.98, 0.99], "seed": [1, 2]}
    (folder / "grid.yaml").write_text(json.dumps({"base": base, "grid": grid}))
    (folder / "base.yaml").write_text(json.dumps(base))

    def call(cache: str, *arguments: Any, **variables: str) -> None:
        env = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / cache), **variables}
        subprocess.run([*CANTER, *map(str, arguments), "--quiet"], env=env, check=True, cwd=folder)

    def alone(number: int) -> None:
        point = [f"{key}={values[number >> place & 1]}" for place, (key, values) in enumerate(grid.items())]
        call("plain", "train", "base.yaml", "--threads", 1, "--set", *point, PJRT_NPROC="1")

    began = time.perf_counter()
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(alone, range(8)))
    middle = time.perf_counter()
    call("shared", "sweep", "grid.yaml", "--parallel", 2)
    seconds = {"ideal_seconds": round(middle - began, 1), "sweep_seconds": round(time.perf_counter() - middle, 1)}
    return seconds | {"compiled_updates": len(list((folder / "shared").glob("jit_placed-*cache")))}


def population(folder: Path) -> dict[str, Any]:
    """PPO's default rate counts as tuned. The members start scattered about a thirtieth of it."""
    steps, agent = 200_000, {"target_kl": 0.04, "final_target_kl": 0.02}
    base = {"env": "HalfCheetah-v4", "algo": "ppo", "preset": "none", "seed": 1, "agent": agent}
    tuned = sweep(folder, "tuned", {"base": base | {"steps": steps}, "grid": {"seed": [1, 2, 3]}})
    slow = base | {"steps": 2 * steps, "agent": agent | {"learning_rate": 2e-3 / 30}}
    rules = {"size": 6, "mutate": {"agent.learning_rate": [1e-6, 1e-2]}}
    evolved = sweep(folder, "evolved", {"base": slow, "population": rules | {"every": 32_000, "share": 0.5}})
    fixed = sweep(folder, "fixed", {"base": slow, "population": rules | {"every": 2 * steps}})
    return {
        "tuned_median": round(statistics.median(row["episode_return"] for row in tuned)),
        **{
            name: [round(row["episode_return"]) for row in rows]
            for name, rows in (("evolved", evolved), ("fixed", fixed))
        },
        **{
            f"{name}_rates": [float(f"{row['agent.learning_rate']:.2g}") for row in rows]
            for name, rows in (("evolved", evolved), ("fixed", fixed))
        },
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        result = {"overhead": overhead, "population": population}[sys.argv[1]](Path(scratch))
    record("sweeps", {"case": sys.argv[1], **result, **machine()}, ("case",))
