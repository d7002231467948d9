"""Prints the race's tables as Markdown, and draws its curves in docs/race.svg. It needs the extra `report`."""

import math
import statistics
from collections.abc import Iterable, Sequence

import matplotlib.pyplot as plt
from common import GOALS, HERE, read
from race import (
    FEW_SEEDS,
    LEFT_RUNNING,
    PAIRED,
    QUALITY,
    TASKS,
    UNTUNED,
    Row,
    best_by,
    standing,
    steps_to_goal,
    time_to_goal,
)

RACED = [f"{name}-v4" for name in GOALS]


def by_runner(task: str) -> dict[str, list[Row]]:
    found: dict[str, list[Row]] = {}
    for row in sorted(read("race"), key=lambda row: row["seed"]):
        if row["task"] == task:
            found.setdefault(row["runner"], []).append(row)
    return found


def median_time(rows: list[Row]) -> float:
    return statistics.median(map(time_to_goal, rows))


def least_median(rows: list[Row]) -> float:
    """The median if each stopped run had been about to finish."""
    return statistics.median(row["seconds"] for row in rows)


def peers(task: str) -> dict[str, list[Row]]:
    """The best comes first: of those that ran every seed, the one whose median could be least. The rest are in the
    order of the screening."""

    def rank(rows: list[Row]) -> tuple[float, ...]:
        return round(least_median(rows)) if len(rows) >= len(FEW_SEEDS) else math.inf, *standing(rows[0])

    found = [(name, rows) for name, rows in by_runner(task).items() if not name.startswith("Canter")]
    return dict(sorted(found, key=lambda pair: rank(pair[1])))


def ours(task: str) -> float:
    return median_time(by_runner(task)["Canter"])


def cell(row: Row) -> str:
    """Seconds to the goal or, for a run that was stopped, its seconds and the best return that it had."""
    if row["reached"]:
        return f"{row['seconds']:.0f}"
    return f">{row['seconds']:.0f} ({best_by(row['curve'], math.inf):,})"


def lead(task: str) -> tuple[float, bool]:
    """The best peer's median time over Canter's, and whether that is only a lower bound."""
    rows = next(iter(peers(task).values()))
    least = least_median(rows)
    return least / ours(task), median_time(rows) > least


def times(ratio: float, is_bound: bool) -> str:
    return f"{'more than ' * is_bound}{math.floor(10 * ratio) / 10}x"


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print("\n".join(f"| {' | '.join(cells)} |" for cells in (head, ["---"] * len(head), *rows)) + "\n")


def standings(tasks: Sequence[str]) -> None:
    def line(task: str) -> list[str]:
        median = "missed" if ours(task) == math.inf else f"{ours(task):.0f}"
        own = f"**{median}**: {', '.join(map(cell, by_runner(task)['Canter']))}"
        if not peers(task):
            return [f"{task}, {TASKS[task]:,}", own, "not run", ""]
        best, rows = next(iter(peers(task).items()))
        ahead = "" if median == "missed" else times(*lead(task))
        return [f"{task}, {TASKS[task]:,}", own, f"{best}: {', '.join(map(cell, rows))}", ahead]

    tasks = [task for task in tasks if "Canter" in by_runner(task)]
    table(["Task and return", "Canter: median, and each seed", "The best peer, by seed", "Lead"], map(line, tasks))
    if tasks and all(map(peers, tasks)):
        ratios, bounds = zip(*map(lead, tasks), strict=True)
        print(f"Geometric mean: {times(statistics.geometric_mean(ratios), any(bounds))}\n")


def screening() -> None:
    found = {task: peers(task) for task in RACED}
    names = dict.fromkeys(name for own in found.values() for name in own)
    table(
        ["Peer", *RACED],
        ([name, *(cell(own[name][0]) if name in own else "" for own in found.values())] for name in names),
    )


def median_steps(rows: list[Row]) -> float:
    return statistics.median(map(steps_to_goal, rows))


def checks() -> None:
    def line(name: str) -> list[str]:
        task, v5 = by_runner(f"{name}-v4"), by_runner(f"{name}-v5")
        least = min(row["in_gymnasium"] for row in task["Canter"])
        newer = ["not run", "", "not run"]
        if v5:
            ratios = [f"{median(v5['Canter']) / median(task['Canter']):.2f}x" for median in (median_time, median_steps)]
            newer[:2] = ", ".join(map(cell, v5["Canter"])), ", ".join(ratios)
        if PAIRED in task and PAIRED in v5:
            before, after = median_time(task[PAIRED]), median_time(v5[PAIRED])
            newer[2] = f"{before:.0f}, {after:.0f}: {after / before:.2f}x"
        left = cell(task[LEFT_RUNNING][0]) if LEFT_RUNNING in task else "not run"
        return [name, f"{least:,} ({least / GOALS[name]:.0%})", *newer, f"{QUALITY[name]:,}: {left}"]

    head = [
        "Task",
        "The worst final policy in Gymnasium",
        "On v5",
        "Against v4: seconds, steps",
        "Back to back",
        "Left running",
    ]
    table(head, map(line, GOALS))


def draw() -> None:
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "race", "font.size": 9}
    figure, axes = plt.subplots(2, 3, figsize=(10, 5.5), layout="constrained")
    lines: dict[str, plt.Line2D] = {}
    for axis, task in zip(axes.flat, RACED, strict=False):
        for name, rows in ({"Canter": by_runner(task)["Canter"]} | peers(task)).items():
            colour = lines[name].get_color() if name in lines else f"C{len(lines)}"
            for curve in filter(None, (row["curve"] for row in rows)):
                lines[name] = axis.plot(*list(zip(*curve, strict=True))[1:], color=colour, linewidth=1.2)[0]
        axis.axhline(TASKS[task], color="grey", linestyle=":")
        axis.set(title=task, xlabel="seconds", xlim=(0, None))
    axes.flat[-1].axis("off")
    axes.flat[-1].legend(lines.values(), lines, loc="center", frameon=False)
    figure.supylabel("mean return of the last 100 episodes", size=9)
    figure.savefig(HERE.parent / "docs" / "race.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    standings(RACED)
    screening()
    checks()
    standings(list(UNTUNED))
    draw()
