"""Draws a report's figure: for each env, its curves against steps and against time, and where the time went."""

import io
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from canter.outputs.curves import AXES, Group

MOST_LABELS = 12
_PURPOSES = ("compile", "simulate", "act", "learn", "loop", "evaluate", "save")
_STYLE = {
    "text.parse_math": False,  # names are text, whatever dollar signs they hold
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "font.size": 9,
}


def colour(index: int) -> str:
    return matplotlib.colors.to_hex(f"C{index % 10}")


def _short(name: str) -> str:
    return "".join(
        letter if letter.isprintable() else " " for letter in (name if len(name) <= 48 else f"…{name[-47:]}")
    )


def _label(group: Group) -> str:
    runs = f"{len(group.runs)} runs" if len(group.runs) > 1 else "1 run"
    return f"{_short(group.name)} ({runs}{f', {group.unfinished} FAILED or unfinished' * bool(group.unfinished)})"


def _draw_env(panel: Any, env: str, groups: dict[int, Group]) -> None:
    panel.suptitle(_short(env), fontweight="bold")
    *plots, bars = panel.subplots(1, 3, width_ratios=(3, 3, 2))
    for plot, (axis, title) in zip(plots, AXES.items(), strict=True):
        for index, group in groups.items():
            if curve := group.curve(axis):
                plot.plot(curve.x, curve.middle, color=colour(index), linestyle="--" if group.unfinished else "-")
                if len(group.runs) > 1:
                    plot.fill_between(curve.x, curve.low, curve.high, color=colour(index), alpha=0.18, linewidth=0)
        plot.set(xlabel=title, ylabel="Return of training episodes", xlim=(0, None))
        plot.xaxis.set_major_formatter(EngFormatter(sep=""))
        plot.grid(alpha=0.25)
    shown = dict(list(groups.items())[:MOST_LABELS])
    spent = [group.spent() for group in shown.values()]
    purposes = [purpose for purpose in _PURPOSES if any(purpose in own for own in spent)]
    for place, (index, own) in enumerate(zip(shown, spent, strict=True)):
        heights = [row + 0.8 * (place + 0.5) / len(shown) - 0.4 for row in range(len(purposes))]
        bars.barh(heights, [own.get(purpose, 0) for purpose in purposes], 0.8 / len(shown), color=colour(index))
    bars.set_yticks(range(len(purposes)), purposes)
    bars.set_xlabel("Seconds a run")
    bars.invert_yaxis()
    handles = [
        Line2D([], [], color=colour(n), linestyle="--" if group.unfinished else "-") for n, group in shown.items()
    ]
    more = f"The first {len(shown)} of {len(groups)} groups" if len(groups) > len(shown) else None
    panel.legend(handles, [*map(_label, shown.values())], loc="outside lower center", ncols=2, title=more)


def draw(groups: Sequence[Group], kind: str) -> bytes:
    """`kind` is png, svg or pdf."""
    by_env: dict[str, dict[int, Group]] = {}
    for index, group in enumerate(groups):
        by_env.setdefault(str(group.settings.get("env")), {})[index] = group
    heights = [3.6 + 0.1 * min(len(own), MOST_LABELS) for own in by_env.values()]
    with matplotlib.rc_context(_STYLE):
        figure, content = Figure((12, sum(heights)), layout="constrained"), io.BytesIO()
        panels = figure.subfigures(len(by_env), 1, height_ratios=heights, squeeze=False)[:, 0]
        for panel, item in zip(panels, by_env.items(), strict=True):
            _draw_env(panel, *item)
        figure.savefig(content, format=kind, dpi=120)
    return content.getvalue()
