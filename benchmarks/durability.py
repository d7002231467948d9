"""Kills a run 50 times and fills its disk, and checks that it still ends bit for bit like an undisturbed one.

    python benchmarks/durability.py [--small-disk FOLDER]

FOLDER is an empty file system of a few megabytes, such as `mount -t tmpfs -o size=12m tmpfs FOLDER`,
which the script fills.
"""

import argparse
import contextlib
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import machine, record

KILLS = 50
# Saving after every iteration puts most moments within a save.
SETTINGS = [
    "agent.capacity=5000",
    "agent.final_learning_rate=1e-4",
    "checkpoint.every_seconds=0",
    "evaluation.every=5000",
    "evaluation.max_steps=50",
]


def start(run: Path) -> subprocess.Popen[str]:
    train = [
        "train",
        "Hopper-v5",
        "--algo",
        "sac",
        "--preset",
        "none",
        "--steps",
        "5e4",
        "--resume-if-exists",
        "--threads",
        "1",
    ]
    command = [sys.executable, "-m", "canter", *train, "--out", str(run), "--set", *SETTINGS]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(run: Path) -> tuple[list[int], bytes]:
    """The steps of each row of metrics, and the learner's final state."""
    process = start(run)
    errors = process.communicate()[1]
    assert (process.returncode, errors) == (0, ""), errors
    assert not list(run.rglob("*.tmp"))
    rows = [json.loads(line)["env_steps"] for line in (run / "metrics.jsonl").read_text().splitlines()]
    return rows, (max(run.glob("checkpoints/step-*")) / "learner.safetensors").read_bytes()


def wait_for_a_checkpoint(run: Path, process: subprocess.Popen[str]) -> None:
    known = set(run.glob("checkpoints/step-*[0-9]"))
    while set(run.glob("checkpoints/step-*[0-9]")) <= known:
        assert process.poll() is None, process.communicate()
        time.sleep(0.005)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--small-disk", type=Path)
    disk, rng = parser.parse_args().small_disk, random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        expected, run, within_saves = finish(Path(folder, "whole")), Path(folder, "killed"), 0
        for kill in range(KILLS):
            process = start(run)
            if kill % 5:
                wait_for_a_checkpoint(run, process)
            time.sleep(rng.uniform(0, 0.05 if kill % 5 else 2.5))  # every fifth falls in start-up
            process.kill()
            assert not process.communicate()[1]
            within_saves += any(run.rglob("*.tmp"))
        row = {
            "case": "kill -9",
            "kills": KILLS,
            "left_a_half_written_file": within_saves,
            "identical": finish(run) == expected,
        }
        record("durability", row | machine(), ("case",))
    if disk:
        process = start(run := disk / "run")
        for _ in range(10):
            wait_for_a_checkpoint(run, process)
        with (disk / "filler").open("wb", buffering=0) as filler:
            while process.poll() is None:
                with contextlib.suppress(OSError):
                    filler.write(bytes(4096))
        message = process.communicate()[1]
        assert process.returncode == 2, message
        assert "No space left" in message
        assert not list(run.rglob("*.tmp"))
        (disk / "filler").unlink()
        record("durability", {"case": "full disk", "identical": finish(run) == expected} | machine(), ("case",))


if __name__ == "__main__":
    main()
