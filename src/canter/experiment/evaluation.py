"""Plays whole episodes with a policy that does not learn."""

import math
import time
from typing import Any, NamedTuple

import jax
import numpy as np

from canter.core.agent import Mode, Policy
from canter.core.errors import CanterError
from canter.core.spaces import Leaf, Spec
from canter.core.types import Arrays, HostEnv
from canter.envs.batches import Resources
from canter.envs.opponents import LOST, SECOND, WON
from canter.envs.source import EnvSource
from canter.experiment.config import Config
from canter.runners.actor import Actor, draw_keys
from canter.runners.base import Runner, Stream, random_stream
from canter.runners.collector import Collector
from canter.runners.episodes import LENGTH, OWN, RETURN, EpisodeCounter, by_env

MOST_ENVS = 32
DEFAULT_CAP = 10_000
_CHUNK = 25
_COMPILE_SECONDS = 0.3


class Scores(NamedTuple):
    totals: dict[str, list[float]]
    """Each episode's return, its length and the env's own metrics."""
    cut_off: int
    """How many episodes were still going at the cap."""

    def summary(self) -> dict[str, float]:
        totals = {name: np.array(values) for name, values in self.totals.items()}
        summary = {
            "mean_return": totals[RETURN].mean().item(),
            "std_return": totals[RETURN].std().item(),
            "episodes": len(totals[RETURN]),
            "mean_length": totals[LENGTH].mean().item(),
            "cut_off": self.cut_off,
        }
        if OWN + SECOND in totals:
            won, lost, second = (totals[OWN + name] for name in (WON, LOST, SECOND))
            rates = {"win_rate": won, "draw_rate": 1 - won - lost, "loss_rate": lost}
            rates |= {"win_rate_first_seat": won[second == 0], "win_rate_second_seat": won[second > 0]}
            return summary | {name: games.mean().item() for name, games in rates.items() if len(games)}
        return summary | {name: values.mean().item() for name, values in totals.items() if name.startswith(OWN)}


def require_same_spaces(trained: Spec, offered: Spec) -> None:
    def describe(leaf: Leaf) -> str:
        return f"{leaf.name} {leaf.shape}" + (f" from {list(leaf.low)} to {list(leaf.high)}" if leaf.low else "")

    for side in ("observation", "action"):
        was, now = ("; ".join(map(describe, getattr(spec, side).leaves)) for spec in (trained, offered))
        if was != now:
            raise CanterError(f"The policy was trained on another {side} space than this env's: {was}, against {now}.")


class Evaluator:
    """Each round resets every env and takes its first episode. Taking the first to finish would favour short ones."""

    def __init__(
        self, env: HostEnv, policy: Policy, seed: int, max_steps: int | None = None, mode: Mode = "deterministic"
    ) -> None:
        require_same_spaces(policy.spec, env.spec)
        self.env, self.seed = env, seed
        # The env ends its own episodes in time. The doubling leaves room for the reset steps between lives.
        self.cap = max_steps or 2 * (env.spec.time_limit or 0) or DEFAULT_CAP
        self.collector = Collector(env, Actor(policy, mode))
        env.set_progress(1.0)

    def __call__(self, policy: Policy, episodes: int) -> Scores:
        weights, width = jax.device_put(jax.tree.leaves(policy)), self.env.spec.width
        count = self.env.num_envs // width
        played_out: list[dict[str, float]] = []
        cut_off = 0
        for played in range(0, episodes, count):
            rng = random_stream(self.seed, Stream.EVALUATION, played)
            self.collector.reset(int(rng.integers(2**63)))
            counter, waiting = EpisodeCounter(count), np.arange(count) < episodes - played
            for taken in range(0, self.cap, _CHUNK):
                steps = self.collector.collect(weights, draw_keys(rng, min(_CHUNK, self.cap - taken)), taken).steps
                finished = counter.add(by_env(steps, width))
                slots, firsts = np.unique(finished.slots, return_index=True)
                played_out += _episodes(finished.totals, firsts[waiting[slots]])
                waiting[slots] = False
                if not waiting.any():
                    break
            played_out += _episodes(counter.running, np.flatnonzero(waiting))
            cut_off += int(waiting.sum())
        names = dict.fromkeys(name for episode in played_out for name in episode)
        return Scores({name: [episode.get(name, 0.0) for episode in played_out] for name in names}, cut_off)


def _episodes(totals: Arrays, rows: Any) -> list[dict[str, float]]:
    return [{name: values[row].item() for name, values in totals.items()} for row in rows]


class PeriodicEvaluation:
    """Evaluation during training, on envs and random streams of its own."""

    def __init__(self, config: Config, source: EnvSource, resources: Resources, runner: Runner) -> None:
        self._settings, self._source, self._resources, self._runner = config.evaluation, source, resources, runner
        self.enabled = bool(config.evaluation.episodes and source.repeatable)
        self.spent = 0.0
        self._evaluator: Evaluator | None = None
        self._last_cost: float | None = None

    def affordable(self, seconds: float) -> bool:
        """Whether one more evaluation, and the final one, fit in the budget of a run that has taken `seconds`."""
        settings, runner, cost = self._settings, self._runner, self._last_cost
        if cost is None:
            stepping = sum(runner.seconds.get(purpose, 0.0) for purpose in ("simulate", "act", "loop"))
            per_step = stepping / (runner.iteration * runner.agent.horizon) * max(settings.episodes / runner.envs, 0.5)
            compiling = runner.seconds["compile"] if self._source.on_device else _COMPILE_SECONDS
            cost = compiling + per_step * (settings.max_steps or runner.env.spec.time_limit or DEFAULT_CAP)
        return settings.every is None and self.spent + 2 * cost <= settings.budget * seconds

    def score(self, policy: Policy, rounds: int = 1) -> tuple[float, float]:
        """The mean return of `rounds` times the usual episodes, and its standard error."""
        began, settings = time.perf_counter(), self._settings
        episodes = rounds * settings.episodes
        if self._evaluator is None:
            env = self._source.make(min(settings.episodes, MOST_ENVS), self._resources)
            self._evaluator = Evaluator(env, policy, self._runner.seed, settings.max_steps)
        summary = self._evaluator(policy, episodes).summary()
        cost = time.perf_counter() - began
        self.spent, self._last_cost = self.spent + cost, cost / rounds
        return summary["mean_return"], summary["std_return"] / math.sqrt(max(1, episodes - 1))

    def close(self) -> None:
        if self._evaluator:
            self._evaluator.env.close()
