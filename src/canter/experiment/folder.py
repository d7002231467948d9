"""A run folder: its lock, config and status."""

import contextlib
import datetime
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from canter.core.errors import CanterError
from canter.experiment import files

CONFIG, METRICS, STATUS, CHECKPOINTS, LOCK = "config.yaml", "metrics.jsonl", "status.json", "checkpoints", ".lock"


def is_run(path: Path) -> bool:
    return (path / CONFIG).is_file() and (path / CHECKPOINTS).is_dir()


def require_run(path: Path) -> None:
    if not is_run(path):
        cause = f"has no {CONFIG} and {CHECKPOINTS}" if path.exists() else "does not exist"
        seeds = sorted(path.glob(f"seed-*/{CONFIG}"))
        raise CanterError(
            f"{path} is not a run folder: it {cause}." + (f" Did you mean {seeds[0].parent}?" if seeds else "")
        )


def require_unused(path: Path) -> None:
    """A start that was killed before it wrote its config leaves nothing that counts."""
    if is_run(path):
        raise CanterError(
            f"{path} already holds a run. "
            f"Go on with `canter resume {path}` or --resume-if-exists, or choose another --out."
        )
    if path.exists():
        entries = path.iterdir() if path.is_dir() else [path]
        entries = [entry for entry in entries if entry.name not in (LOCK, CONFIG + files.TEMPORARY)]
        if any(entry.name != CHECKPOINTS or not entry.is_dir() or any(entry.iterdir()) for entry in entries):
            raise CanterError(f"{path} exists and is not an empty folder. Choose another --out.")


def new_folder(name: str, algo: str) -> Path:
    """A dated folder under `runs/` that no other run can be given."""
    now = datetime.datetime.now().astimezone()
    stem = f"{re.sub(r'[^A-Za-z0-9_.-]+', '-', name)[:80].strip('.-')}-{algo}-{now:%Y%m%d-%H%M%S}"
    for number in itertools.count(1):
        Path("runs").mkdir(exist_ok=True)
        with contextlib.suppress(FileExistsError):
            (path := Path("runs", stem if number == 1 else f"{stem}-{number}")).mkdir()
            return path
    raise AssertionError("unreachable")


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Makes this process the run's only writer, and clears what a killed one left.

    The system frees a dead one's lock.
    """
    lock = filelock.FileLock(path / LOCK)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise CanterError(f"Another process is training in {path}. Stop it first, or choose another --out.") from None
    try:
        drafts = [files.temporary(path / name) for name in (CONFIG, STATUS)]
        for leftover in [*drafts, *(path / CHECKPOINTS).rglob(f"*{files.TEMPORARY}")]:
            files.remove(leftover)
        yield
    finally:
        lock.release()


def write_config(path: Path, config: Mapping[str, Any]) -> None:
    (path / CHECKPOINTS).mkdir(exist_ok=True)
    files.write_atomically(path / CONFIG, files.format_yaml(config).encode())


def write_status(path: Path, status: str, reason: str | None = None) -> None:
    """`status` is running, finished, interrupted or failed. A run that is `running` with its lock free was killed."""
    files.write_atomically(path / STATUS, json.dumps({"status": status, "reason": reason}).encode() + b"\n")


def read_status(path: Path) -> dict[str, Any]:
    return json.loads((path / STATUS).read_bytes()) if (path / STATUS).exists() else {"status": "running"}


def read_metrics(path: Path) -> list[dict[str, Any]]:
    """The whole rows of a run, which may be live."""
    return [json.loads(line) for line in (path / METRICS).read_bytes().split(b"\n")[:-1]]
