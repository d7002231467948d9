"""One tuning run, judged by steps to a return, which the machine's load cannot change.

    python benchmarks/tune.py Hopper-v4 sac 3e5 101 agent.n_step=5

Tuning uses seeds from 101 up, so that reported figures come from seeds that it has never seen. To go on past the
race's goal, set a higher `stop_at_return`.
"""

import argparse
import tempfile
import time

from common import GOALS, record

import canter

LAST = "env_steps", "episode_length", "std", "learning_rate"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task")
    parser.add_argument("algo")
    parser.add_argument("steps", type=float)
    parser.add_argument("seed", type=int)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    options = parser.parse_args()
    if options.seed <= 100:
        parser.error("seeds up to 100 are kept for reported figures")
    goal = GOALS.get(options.task.rpartition("-")[0])
    with tempfile.TemporaryDirectory() as folder:
        run = canter.train(
            options.task,
            options.algo,
            steps=options.steps,
            seed=options.seed,
            out=folder,
            threads=1,
            stop_at_return=goal,
            evaluation={"budget": 0},
            set=["preset=none", *options.settings],
            quiet=True,
        )
        rows = run.metrics
    tenths = [
        next((row for row in rows if row["env_steps"] >= options.steps * part / 10), None) for part in range(1, 11)
    ]
    full = [row for row in rows if row["episodes"] >= 100]
    result = {
        "task": options.task,
        "algo": options.algo,
        "steps": int(options.steps),
        "seed": options.seed,
        "settings": " ".join(options.settings),
        "returns": [round(row["episode_return"] or 0) for row in tenths if row],
        "evaluation": round(rows[-1]["eval_return"], 1),
        "steps_to_goal": next((row["env_steps"] for row in full if goal and row["episode_return"] >= goal), None),
        "last": {name: round(rows[-1][name], 4) for name in LAST if name in rows[-1]},
        "cpu_seconds": round(time.process_time()),
    }
    record("tuning", result, ("task", "algo", "steps", "seed", "settings"))


if __name__ == "__main__":
    main()
