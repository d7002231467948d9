"""Trains the multi-agent presets on seed 1, and scores the last policy on new episodes.

    python benchmarks/games.py NAME [KEY=VALUE ...]

With settings it is a tuning run, on seed 101.
"""

import argparse
import contextlib
import itertools
import tempfile
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from common import machine, record

import canter
from canter.core.agent import Decision, Mode, Policy
from canter.core.types import Array, Percept
from canter.envs.batches import Resources
from canter.envs.lookup import find_env
from canter.envs.opponents import Opponent, RandomPolicy
from canter.experiment.evaluation import Evaluator

GAMES = {"smax": "smax/3m", "spread": "pettingzoo/mpe/simple_spread-v4", "connect_four": "pgx/connect_four"}
EPISODES = 2000


class Lookahead(RandomPolicy):
    """In Connect Four, wins if one move can, else blocks a move that would, and else plays at random."""

    @property
    def inputs(self) -> tuple[str, ...]:
        return "obs", "action_mask"

    def __call__(self, carry: None, percept: Percept, key: Array, mode: Mode) -> Decision:
        lines = []
        for row, column, (down, right) in itertools.product(range(6), range(7), ((0, 1), (1, 0), (1, 1), (1, -1))):
            if row + 3 * down < 6 and 0 <= column + 3 * right < 7:
                lines.append([7 * (row + step * down) + column + step * right for step in range(4)])
        board = percept.obs["obs"].reshape(-1, 42, 2)  # from the top row down; the mover's stones, then the other's
        landing = 7 * (5 - board.reshape(-1, 6, 7, 2).sum((1, 3)).astype(int)) + jnp.arange(7)
        after = board[:, None] + jax.nn.one_hot(landing, 42)[..., None]
        wins, blocks = (after[:, :, np.array(lines)].min(3).max(2) > 0).transpose(2, 0, 1)
        merit = 4 * wins + 2 * blocks + jax.random.uniform(key, wins.shape)
        action = jnp.where(percept.obs["action_mask"], merit, -1).argmax(-1, keepdims=True).astype(jnp.float32)
        return Decision(None, action, action[:, :0])


def score(env: str, policy: Policy, opponent: Policy | None = None) -> dict[str, float]:
    with contextlib.closing(find_env(env, {}, None).make(200, Resources(1))) as batch:
        batch.opponent = Opponent(opponent) if opponent else batch.opponent
        return Evaluator(batch, policy, seed=12345)(policy, EPISODES).summary()


def figures(name: str, policy: Policy) -> dict[str, Any]:
    own = score(env := GAMES[name], policy)
    if name == "smax":
        return {"win_rate": own["episode/won"]}
    if name == "spread":
        return {"return": own["mean_return"], "random_return": score(env, RandomPolicy(policy.spec))["mean_return"]}
    rival = Lookahead(policy.spec)
    return {
        "against_random": own["win_rate"],
        "against_lookahead": score(env, policy, rival)["win_rate"],
        "lookahead_against_random": score(env, rival)["win_rate"],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=GAMES)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        seed = 101 if options.settings else 1
        run = canter.train(GAMES[options.name], seed=seed, out=folder, set=options.settings, quiet=True)
    last = run.metrics[-1]
    result = {key: last[key] for key in ("env_steps", "seconds", "entropy", "promotions", "elo") if key in last}
    result |= {"steps_per_second": last["env_steps"] / last["seconds"], **figures(options.name, run.policy.module)}
    row = {"task": GAMES[options.name], "seed": seed, "settings": " ".join(options.settings)}
    row |= {key: round(value, 4) for key, value in result.items()}
    record("tuning" if options.settings else "games", row | machine(), ("task", "seed", "settings"))
