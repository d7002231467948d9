"""Trains one file of rl_games, unchanged, with both libraries for equal steps.

    python benchmarks/switching.py hopper_envpool.yaml --peers peers/bin/python --seed 1 [--timed]

Times are those of the whole process, and are kept only with `--timed`, which needs a quiet machine.
"""

import argparse
import os
import time
from pathlib import Path

from common import machine, peer, record, train_in_process

EPOCHS = 250

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=os.path.abspath)
    parser.add_argument("--peers", type=os.path.abspath, required=True, help="the Python of the peers' environment")
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--timed", action="store_true")
    parser.add_argument("--threads", type=int, default=1, help="torch's")
    options = parser.parse_args()
    began = time.perf_counter()
    theirs = peer(options.peers, "rl_games_file", options.file, options.seed, EPOCHS, options.threads, options.timed)
    seconds = time.perf_counter() - began
    ours = train_in_process([options.file, "--seed", str(options.seed), "--set", f"iterations={EPOCHS}"])
    row = {"case": f"{Path(options.file).name}, seed {options.seed}", "steps": ours["metrics"][-1]["env_steps"]}
    for name, returns in (
        ("canter", [own["episode_return"] or 0 for own in ours["metrics"]]),
        ("rl_games", [own[2] for own in theirs]),
    ):
        row[f"{name}_returns"] = [round(returns[len(returns) * quarter // 4 - 1]) for quarter in (1, 2, 3, 4)]
    if options.timed:
        row |= {"canter_seconds": round(ours["seconds"], 1), "rl_games_seconds": round(seconds, 1)}
    record("rl_games", row | machine(), ("case",))
