"""Shows how training is going: a bar in a terminal, and plain lines anywhere else."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

Row = Mapping[str, Any]

_SECONDS_BETWEEN_LINES = 5.0


def describe_return(score: float | None) -> str:
    return "no episode ended" if score is None else f"return {score:,.1f}"


def describe(row: Row) -> str:
    score = describe_return(row["episode_return"])
    return f"{row['env_steps']:,} steps  {score}  {row['steps_per_second']:,.0f} steps/s"


@contextlib.contextmanager
def display(done: int, total: int) -> Iterator[Callable[[Row], None]]:
    """Gives a function that shows one row."""
    if not sys.stdout.isatty():
        due = 0.0

        def write_line(row: Row) -> None:
            nonlocal due
            if row["seconds"] >= due:
                due = row["seconds"] + max(_SECONDS_BETWEEN_LINES, min(row["seconds"] / 20, 60))
                print(f"{row['seconds']:6.0f} s {min(row['env_steps'] / total, 1):4.0%}  {describe(row)}", flush=True)

        yield write_line
        return

    from rich import progress

    text = progress.TextColumn("{task.description}", markup=False)
    columns = progress.BarColumn(None), progress.TaskProgressColumn(), text, progress.TimeRemainingColumn()
    with progress.Progress(*columns, refresh_per_second=4, transient=True, expand=True) as bar:
        task = bar.add_task("compiling", total=total, completed=done)
        yield lambda row: bar.update(task, completed=row["env_steps"], description=describe(row))
