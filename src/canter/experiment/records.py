"""Reads what run folders say, without loading their weights."""

import dataclasses
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from canter.core.settings import flatten
from canter.experiment import files, folder


@dataclasses.dataclass(frozen=True)
class Record:
    """What a run folder says."""

    path: Path
    config: dict[str, Any]
    status: dict[str, Any]
    rows: list[dict[str, Any]]

    @property
    def trouble(self) -> str | None:
        """Why the run has not finished, if it has not."""
        status, reason = self.status["status"], self.status.get("reason")
        if status == "running":
            return "still running, or killed"
        return None if status == "finished" else f"{status}: {reason}"

    def last(self, name: str) -> Any:
        return next((row[name] for row in reversed(self.rows) if row.get(name) is not None), None)


def read_runs(paths: Iterable[Path]) -> list[Record]:
    """Each path is a run, or a folder with runs somewhere in it."""
    found: dict[Path, Path] = {}
    for path in paths:
        runs = [path] if folder.is_run(path) else sorted(file.parent for file in path.rglob(folder.CONFIG))
        if not (runs := [run for run in runs if folder.is_run(run)]):
            folder.require_run(path)
        found |= {run.resolve(): run for run in runs}
    return [read_run(run) for run in found.values()]


def read_run(path: Path) -> Record:
    config = flatten(files.read_yaml(path / folder.CONFIG))
    try:
        rows = folder.read_metrics(path) if (path / folder.METRICS).exists() else []
        return Record(path, config, folder.read_status(path), rows)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        return Record(
            path, config, {"status": "damaged", "reason": f"its metrics or status are not JSON ({error})"}, []
        )
