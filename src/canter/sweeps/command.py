"""`canter sweep`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import filelock

from canter.core.errors import CanterError, suggestion
from canter.core.settings import Count, build, convert, flatten
from canter.experiment import files, folder
from canter.experiment.launch import Options
from canter.experiment.records import Record, read_run
from canter.sweeps.engines import ENGINES
from canter.sweeps.population import Evolution
from canter.sweeps.search import OptunaSearch
from canter.sweeps.settings import Sweep
from canter.sweeps.strategies import Grid, Strategy
from canter.sweeps.trials import Trial

SUMMARY = "summary.csv"
_FIGURES = ("env_steps", "seconds", "episode_return", "eval_return")


def choose_strategy(file: Path, data: Mapping[str, Any], out: Path) -> Strategy:
    sweep = build(Sweep, {**data, "grid": flatten(data["grid"])} if isinstance(data.get("grid"), Mapping) else data)
    kinds = [
        kind for kind, own in ((Grid, sweep.grid), (OptunaSearch, sweep.search), (Evolution, sweep.population)) if own
    ]
    if len(kinds) != 1:
        raise CanterError(f"{file} must hold `base`, and just one of `grid`, `search` and `population`.")
    return kinds[0](sweep, file, out)


def _row(trial: Trial, error: Exception | None) -> dict[str, Any]:
    run = read_run(trial.path) if folder.is_run(trial.path) else Record(trial.path, {}, {}, [])
    status = "failed" if error else "pruned" if trial.prune_marker.exists() else "finished"
    if status == "finished" and run.config["stop_at_return"] is not None:
        status = "reached" if run.status["reason"] == "stop_at_return" else "missed"
    cause, details = error and str(error), trial.path.with_name(f"{trial.path.name}.error.txt")
    details.unlink(missing_ok=True)
    if error:
        details.write_text("\n".join([str(error), *getattr(error, "__notes__", ())]), "utf-8")
    return {
        "run": trial.path.name,
        **trial.point,
        "status": status,
        **{key: run.last(key) for key in _FIGURES},
        "error": cause,
    }


def _show(rows: list[dict[str, Any]]) -> None:
    from rich import console, table

    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.4g}"
        return "" if value is None else "".join(letter if letter.isprintable() else " " for letter in str(value))

    columns = [column for column in rows[0] if column != "error"]
    summary, screen = table.Table(*columns, box=None), console.Console(markup=False, emoji=False, highlight=False)
    for row in rows:
        summary.add_row(*(cell(row[column]) for column in columns))
    screen.width = screen.width if screen.is_terminal else 240
    screen.print(summary)
    for row in rows:
        if row["error"]:
            print(f"{row['run']} failed: {cell(row['error'])}")


def sweep(
    file: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    parallel: int | None = None,
    engine: str = "local",
    address: str | None = None,
    quiet: bool = False,
) -> list[dict[str, Any]]:
    """Trains the runs of a sweep file. Returns a row for each, whose `error` is None unless it failed.

    Args:
        file: A YAML file with `base`, and `grid`, `search` or `population`.
        out: The folder of the runs; by default `runs/` and the file's name. Giving it again goes on with them.
        parallel: The most jobs at once. By default as many as the cores hold.
        engine: `local`, `ray` or `slurm`.
        address: With `ray`, the cluster's `host:port`. By default an instance is started on loopback.
        quiet: Print nothing.
    """
    path, say = Path(file).expanduser().absolute(), Options(quiet=quiet).say
    shown, parallel = Path(out or Path("runs", path.stem)).expanduser(), convert(Count | None, parallel, "parallel")
    if engine not in ENGINES:
        raise CanterError(f"Unknown engine '{engine}'. {suggestion(engine, ENGINES)}")
    if address and engine != "ray":
        raise CanterError("--address is for --engine ray.")
    if folder.is_run(shown) or shown.is_file():
        raise CanterError(f"{shown} is already a run or a file. Choose another --out.")
    strategy = choose_strategy(path, files.read_yaml(path), shown.absolute())
    ended = []
    try:
        with (
            filelock.FileLock(strategy.out / folder.LOCK, blocking=False),
            ENGINES[engine](strategy.sweep, strategy.out, parallel, strategy.count, address) as own,
        ):
            say(f"Sweeping {strategy.count:,} runs, {own.parallel:,} at a time, in {shown}")
            for trial, error in strategy.run(own, say):
                ended.append((strategy.rank(trial), row := _row(trial, error)))
                say(f"{len(ended):,} of {strategy.count:,}: {row['run']} {row['status']}")
    except filelock.Timeout:
        raise CanterError(f"Another sweep is running in {shown}. Stop it first, or choose another --out.") from None
    rows = [row for _, row in sorted(ended, key=lambda pair: pair[0])]
    with files.writing(strategy.out / SUMMARY) as draft:
        draft.write_bytes(files.format_csv(rows))
    if not quiet:
        _show(rows)
    say(f"Next: canter report {shown}")
    return rows
