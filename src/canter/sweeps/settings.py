"""The settings of a sweep file."""

import dataclasses
from typing import Annotated, Any, Literal

from canter.core.settings import Between, Count, Natural, NonNegative, Positive, Steps

MOST_RUNS = 10_000


@dataclasses.dataclass(frozen=True)
class Range:
    low: float = 0.0
    high: float = 0.0
    log: bool = False


@dataclasses.dataclass(frozen=True)
class Search:
    """Optuna's TPE sampler, with its median pruner."""

    ranges: dict[str, Any] = dataclasses.field(default_factory=dict)
    """By dotted key, a list of choices or `{low, high, log}`. A setting that counts gets whole numbers."""
    trials: Annotated[int, Between(1, MOST_RUNS)] = 20
    """The budget: how many runs to try."""
    objective: Literal["episode_return", "eval_return", "seconds_to_return", "steps_to_return"] = "episode_return"
    """A run's last return, or how soon it reaches `base.stop_at_return`."""
    prune: bool = True
    """Stop a run that, past a fifth of its steps, is below the median of the finished ones."""
    seed: Natural = 0
    """The sampler's seed."""


@dataclasses.dataclass(frozen=True)
class Population:
    """Population-based training (Jaderberg et al., 2017)."""

    mutate: dict[str, Any] = dataclasses.field(default_factory=dict)
    """By dotted key, the `[lowest, highest]` value of each of the agent's coefficients that may change."""
    size: Annotated[int, Between(2, 1024)] = 8
    """The number of members. Their seeds count up from the base's."""
    every: Steps | None = None
    """The env steps of a generation; by default a tenth of the budget."""
    share: Annotated[float, Between(0, 0.5)] = 0.25
    """After each generation, this share of the weakest copy one of as many of the strongest."""
    factor: Annotated[float, Between(1)] = 5.0
    """A mutation multiplies or divides by up to this. For `gamma` and `gae_lambda`, it acts on 1 minus the value."""


@dataclasses.dataclass(frozen=True)
class JobResources:
    cores: Count | None = None
    """Each job's cores. By default this machine's are shared out evenly, and a job on a cluster gets 1."""
    gpus: NonNegative | None = None
    """Each job's GPUs. By default this machine's are dealt out in turn, and a job on a cluster gets none."""
    memory_gb: Positive | None = None
    """The memory to reserve on a cluster."""
    minutes: Count = 24 * 60
    """Slurm's time limit. A job that reaches it saves and is queued again."""


@dataclasses.dataclass(frozen=True)
class Sweep:
    base: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The config that every run starts from."""
    grid: dict[str, Any] = dataclasses.field(default_factory=dict)
    """By dotted key, a list of values. Every combination is run."""
    search: Search | None = None
    """A search, instead of a grid."""
    population: Population | None = None
    """A population, instead of a grid."""
    resources: JobResources = JobResources()
    """What each job may use."""
    slurm: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Further parameters of submitit's `SlurmExecutor`, such as `partition`."""
