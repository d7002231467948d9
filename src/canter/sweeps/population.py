"""Population-based training. Each generation is one job for each member, so it runs on any engine."""

import contextlib
import json
import math
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from canter.core.errors import CanterError
from canter.core.settings import convert
from canter.experiment import checkpoints, files, folder
from canter.experiment.launch import Adoption
from canter.experiment.records import read_run
from canter.sweeps.engines import Engine
from canter.sweeps.settings import Sweep
from canter.sweeps.strategies import Ending, Strategy, run_or_skip
from canter.sweeps.trials import Trial

LINEAGE, DONORS = "lineage.jsonl", "donors"
MOST_GENERATIONS = 10_000
_NEAR_ONE = ("agent.gamma", "agent.gae_lambda")

Entry = dict[str, Any]
"""How one member starts one generation."""


class Evolution(Strategy):
    def __init__(self, sweep: Sweep, file: Path, out: Path) -> None:
        super().__init__(sweep, file, out)
        assert sweep.population is not None
        self.settings = sweep.population
        config, agent = self.check(self.trial({}, "member"))
        rollout_steps = (config.num_envs or agent.default_envs) * agent.horizon
        self.seed, self.steps = config.seed, config.budget(rollout_steps, agent.default_steps)
        self.every = self.settings.every or math.ceil(self.steps / 10)
        if self.steps > MOST_GENERATIONS * self.every:
            raise CanterError(f"population.every makes more than {MOST_GENERATIONS:,} generations. Raise it.")
        self.limits: dict[str, tuple[float, float]] = {}
        self.first: dict[str, Any] = {}
        for key, limits in self.settings.mutate.items():
            low, high = self.limits[key] = convert(tuple[float, float], limits, f"population.mutate.{key}")
            for end in (low, high):
                self.check(self.trial({key: end}, "member"))
            value = self.first[key] = getattr(agent, key.removeprefix("agent."), None)
            if not (isinstance(value, float) and value and low <= value <= high):
                raise CanterError(
                    f"population.mutate.{key} must be a coefficient of the agent whose value in base, now {value}, "
                    f"is not 0 and lies from {low:g} to {high:g}."
                )

    @property
    def count(self) -> int:
        return self.settings.size

    def _mutated(self, values: dict[str, float], rng: np.random.Generator) -> dict[str, float]:
        def mutate(key: str, value: float) -> float:
            factor = self.settings.factor ** rng.uniform(-1, 1)
            return float(np.clip(1 - (1 - value) * factor if key in _NEAR_ONE else value * factor, *self.limits[key]))

        return {key: mutate(key, value) for key, value in values.items()}

    def _trial(self, entry: Entry) -> Trial:
        donor = None if entry["parent"] is None else self._donor(entry["generation"], entry["parent"])
        pause_at = (entry["generation"] + 1) * self.every
        return self.trial(
            {"seed": self.seed + entry["member"], **entry["settings"]},
            f"member-{entry['member']}",
            pause_at=pause_at if pause_at < self.steps else None,
            adoption=Adoption(donor, entry["env_steps"], tuple(self.limits)),
        )

    def _donor(self, generation: int, member: int) -> Path:
        return self.out / DONORS / f"{generation}-{member}"

    def _standing(self, trial: Trial) -> tuple[int, float | None]:
        """The env steps of its latest checkpoint, and its score if it ended well."""
        found = checkpoints.listing(trial.path, checkpoints.LATEST) if folder.is_run(trial.path) else []
        if not found:
            return 0, None
        run, record = read_run(trial.path), checkpoints.Checkpoint.open(found[0]).record
        # Early on, a deterministic evaluation would favour the members that have learned least, and stand still.
        scores = (record["return_since_start"], run.last("eval_return"), run.last("episode_return"))
        return record["env_steps"], None if run.trouble else next((own for own in scores if own is not None), None)

    def rank(self, trial: Trial) -> float:
        return math.inf if (score := self._standing(trial)[1]) is None else -score

    def _next(self, entries: list[Entry]) -> list[Entry]:
        generation, trials = entries[0]["generation"] + 1, [*map(self._trial, entries)]
        rng, standings = np.random.default_rng([self.seed, generation]), [*map(self._standing, trials)]
        order = sorted(range(len(trials)), key=lambda member: self.rank(trials[member]))
        count = math.ceil(self.settings.share * len(order))
        strong = [member for member in order[:count] if standings[member][1] is not None]
        following = [
            entry | {"generation": generation, "parent": None, "env_steps": steps, "score": score}
            for entry, (steps, score) in zip(entries, standings, strict=True)
        ]
        for member in order[max(count, len(order) - count) :] if strong else ():
            parent = int(rng.choice(strong))
            following[member] |= {"parent": parent, "settings": self._mutated(entries[parent]["settings"], rng)}
            # The parent trains on, and drops this checkpoint, perhaps before its heir starts.
            latest = checkpoints.listing(trials[parent].path, checkpoints.LATEST)[0]
            shutil.copytree(latest, self._donor(generation, parent), dirs_exist_ok=True)
        return following

    def _record(self, lineage: list[Entry]) -> None:
        files.write_atomically(self.out / LINEAGE, "".join(json.dumps(entry) + "\n" for entry in lineage).encode())
        for donor in (self.out / DONORS).glob("*"):
            if not donor.name.startswith(f"{lineage[-1]['generation']}-"):
                files.remove(donor)

    def run(self, engine: Engine, say: Callable[[str], None]) -> Iterator[Ending]:
        rng, size, start = (
            np.random.default_rng([self.seed, 0]),
            self.count,
            {"parent": None, "env_steps": 0, "score": None},
        )
        lineage: list[Entry] = [
            {"generation": 0, "member": n, **start, "settings": self._mutated(self.first, rng)} for n in range(size)
        ]
        with contextlib.suppress(FileNotFoundError):
            lineage = [json.loads(line) for line in (self.out / LINEAGE).read_text().splitlines()]
        if (lineage[-1]["member"] + 1, set(lineage[-1]["settings"])) != (size, set(self.limits)):
            raise CanterError(f"{self.out} holds a population of another size or other keys. Choose another --out.")
        while True:
            self._record(lineage)
            entries = lineage[-size:]
            endings = list(run_or_skip(engine, [*map(self._trial, entries)]))
            if endings[0][0].pause_at is None or all(error for _, error in endings):
                yield from endings
                return
            lineage += (following := self._next(entries))
            scores = ", ".join("failed" if own["score"] is None else f"{own['score']:,.1f}" for own in following)
            say(f"Generation {following[0]['generation']} starts from the returns {scores}")
