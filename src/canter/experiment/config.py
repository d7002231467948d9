"""The settings of a run. The agent's own are the fields of its class."""

import dataclasses
from typing import Annotated, Any

from canter.core.settings import Between, Count, Fraction, NonNegative, Positive, Steps
from canter.runners.self_play import SelfPlay

MOST_ENVS = 1_000_000


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Deterministic episodes on separate envs, with the same seeds each time."""

    episodes: Annotated[int, Between(0, 1_000_000)] = 10
    """The episodes of each evaluation; 0 turns evaluation off."""
    every: Steps | None = None
    """The env steps between evaluations. By default they come as often as `budget` allows, and at the end."""
    budget: Fraction = 0.04
    """The share of the run's time that evaluations may take."""
    max_steps: Count | None = None
    """Where an episode is cut off. By default at the env's time limit, or else after 10,000 steps."""


@dataclasses.dataclass(frozen=True)
class Saving:
    """The two latest checkpoints and the best are always kept."""

    every_seconds: NonNegative = 60.0
    """The time between checkpoints."""
    milestones: tuple[Steps, ...] = ()
    """Env steps at which to keep the weights for good."""


@dataclasses.dataclass(frozen=True)
class Config:
    env: str = ""
    """A registered id, `file.py:Name` or `package.module:Name`."""
    algo: str = "ppo"
    """The algorithm. By default the preset's, or else ppo."""
    preset: str | None = None
    """Tuned settings to start from, or `none`. By default the task's own, if it has any."""
    steps: Steps | None = None
    """The env steps to train for. By default the preset or the algorithm decides."""
    iterations: Steps | None = None
    """Without `steps`, train for as many steps as this many rollouts hold."""
    schedule_steps: Steps | None = None
    """Bring schedules and curricula to their last values after this many env steps, if the budget is longer."""
    seed: Annotated[int, Between(0, 2**63 - 1)] = 0
    """The seed of all randomness."""
    num_envs: Annotated[int, Between(1, MOST_ENVS)] | None = None
    """How many envs are stepped together."""
    sim: str | None = None
    """The simulator. By default the fastest one installed for that very task."""
    stop_at_return: float | None = None
    """Stop once `episode_return` reaches this over a full window, or a little later if the policy then evaluates
    poorly. Missing it is a failure."""
    enough_return: float | None = None
    """Stop as soon as `episode_return` reaches this, without failing if it never does."""
    max_seconds: Positive | None = None
    """Stop once the run has trained for this long."""
    init_from: str | None = None
    """A run folder or checkpoint whose weights and normalisers to fine-tune."""
    init_std: Positive | None = None
    """With `init_from`, reset the std of continuous actions to this."""
    threads: Annotated[int, Between(1, 4096)] | None = None
    """The simulator's threads or workers. By default, one for each core that this process may use."""
    overlap: bool = True
    """Learn from each rollout while the next is collected. Acting then lags by one update, reproducibly."""
    max_lag: Annotated[int, Between(1, 1000)] | None = None
    """With `overlap`, let acting run freely, up to this many updates ahead of learning. Runs then no longer repeat."""
    env_groups: Annotated[int, Between(1, 256)] = 1
    """Step the envs as this many groups, each on its own thread, so that acting for one overlaps simulating another."""
    debug: bool = False
    """Run without compiling and without overlap, so that breakpoints and prints work in networks and losses."""
    log_every: Steps | None = None
    """The env steps between rows of metrics. By default, a run has from about 100 to 5,000 rows."""
    env_timeout: Positive = 60.0
    """The seconds after which a worker process that does not answer counts as hung."""
    env_kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The env's keyword arguments."""
    agent: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The algorithm's settings."""
    evaluation: Evaluation = Evaluation()
    """Evaluation during training."""
    checkpoint: Saving = Saving()
    """Saving during training."""
    self_play: SelfPlay = SelfPlay()
    """Self-play in two-player games."""
    versions: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The versions that the run started with. Canter fills this in."""

    def budget(self, rollout_steps: int, default: int) -> int:
        """The env steps to train for, where each iteration takes `rollout_steps`."""
        return self.steps or (self.iterations or 0) * rollout_steps or default


FREE_KEYS = (
    *("steps", "stop_at_return", "enough_return", "max_seconds"),
    *("threads", "overlap", "max_lag", "env_timeout"),
    *("log_every", "checkpoint.", "evaluation.every", "evaluation.budget"),
    *("env", "preset", "init_from", "init_std", "versions."),
)
"""What a run may change on resuming and still be the same run. The env is compared by its fingerprint instead."""
