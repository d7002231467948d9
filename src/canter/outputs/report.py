"""`canter report`: learning curves and settings, side by side."""

import html
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from canter.core.extras import require
from canter.experiment import files
from canter.experiment.records import read_runs
from canter.outputs.curves import AXES, Group, differing, group_runs

FORMATS = (".html", ".png", ".svg", ".pdf", ".csv")

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Canter report</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: #fff; max-width: 78rem; margin: 2rem auto; }
body { padding: 0 1rem } svg { width: 100%; height: auto } div { overflow-x: auto } p { max-width: 52rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: .25rem 1.2rem .25rem 0; border-bottom: 1px solid #ddd }
.trouble { color: #b00020; font-weight: 600 }
</style>
<h1>Canter report</h1>
"""
_METHOD = """<p>Runs that differ only in seed form a group. Its line is their interquartile mean, and its band a 95%
bootstrap interval. A run that ended early keeps its last return, and a group with such a failure is dashed.
Learning may overlap simulating, so the times can add up to more than a run took.</p>"""


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.1f}" if abs(value) >= 100 else f"{value:.4g}"
    return "" if value is None else f"{value:,}" if type(value) is int else html.escape(str(value))


def _table(title: str, columns: Sequence[str], rows: Iterable[tuple[str, bool, Sequence[Any]]]) -> str:
    """Each row comes with its group's colour, and whether to flag it."""
    lines = [f"<h2>{title}</h2><div><table><tr><th></th>{''.join(f'<th>{_cell(name)}</th>' for name in columns)}</tr>"]
    for colour, flagged, cells in rows:
        start = '<tr class="trouble">' if flagged else "<tr>"
        swatch = f'<td style="color:{colour}">&#9632;</td>'
        lines.append(f"{start}{swatch}{''.join(f'<td>{_cell(cell)}</td>' for cell in cells)}</tr>")
    return "\n".join([*lines, "</table></div>"])


def _page(groups: Sequence[Group]) -> bytes:
    from canter.outputs.figure import colour, draw

    svg, keys, coloured = (
        draw(groups, "svg").decode(),
        differing(groups),
        [*zip(map(colour, range(len(groups))), groups, strict=True)],
    )
    parts = [_HEAD, _METHOD, svg[svg.index("<svg") :]]
    if unfinished := sum(group.unfinished for group in groups):
        parts.insert(1, f'<p class="trouble">Failed or unfinished runs: {unfinished}. They are flagged below.</p>')
    rows: list[tuple[str, bool, list[Any]]]
    if keys:
        rows = [
            (own, False, [group.name, *(str(group.settings.get(key, "")) for key in keys)]) for own, group in coloured
        ]
        parts.append(_table("Settings that differ", ["Group", *keys], rows))
    spent = [group.spent() for group in groups]
    purposes = list(dict.fromkeys(purpose for own in spent for purpose in own))
    rows = [
        (own, False, [group.name, *map(times.get, purposes)])
        for (own, group), times in zip(coloured, spent, strict=True)
    ]
    parts.append(_table("Where the time went, in seconds a run", ["Group", *purposes], rows))
    figures = {"Env steps": "env_steps", "Seconds": "seconds", "Return": "episode_return", "Evaluation": "eval_return"}
    rows = [
        (
            own,
            bool(run.trouble),
            [run.path, run.config.get("seed"), *map(run.last, figures.values()), run.trouble or "finished"],
        )
        for own, group in coloured
        for run in group.runs
    ]
    return "\n".join([*parts, _table("Runs", ["Run", "Seed", *figures, "Status"], rows)]).encode(errors="replace")


def _points(groups: Sequence[Group]) -> Iterable[dict[str, Any]]:
    keys = differing(groups)
    for group in groups:
        shared = {"group": group.name, "runs": len(group.runs), "unfinished": group.unfinished}
        settings = {key: group.settings.get(key) for key in keys}
        for axis in AXES:
            for point in zip(*group.curve(axis) or [[None]] * 4, strict=True):
                yield shared | {"axis": axis} | dict(zip(("x", "iqm", "low", "high"), point, strict=True)) | settings


def report(*runs: Any, out: str | os.PathLike[str] = "report.html") -> Path:
    """Compares runs, as one self-contained page or as a figure or a table.

    Args:
        *runs: Run folders, folders with runs in them, or a list of either.
        out: The file to write, which ends in `.html`, `.png`, `.svg`, `.pdf` or `.csv`.
    """
    path, named = (
        files.output_path(out, FORMATS),
        [run for own in runs for run in (own if isinstance(own, list | tuple) else [own])],
    )
    if (kind := path.suffix.lower()[1:]) != "csv":
        require("matplotlib", "report", "canter report")
    groups = group_runs(read_runs(Path(run).expanduser() for run in named))
    if kind == "csv":
        content = files.format_csv(list(_points(groups)))
    elif kind == "html":
        content = _page(groups)
    else:
        from canter.outputs.figure import draw

        content = draw(groups, kind)
    with files.writing(path) as draft:
        draft.write_bytes(content)
    return path
