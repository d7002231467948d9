"""What every runner keeps: the agent's state, the counts, and the record of episodes."""

import abc
import enum
from typing import Any

import equinox as eqx
import jax
import numpy as np

from canter.core.agent import Learner, Policy, State
from canter.core.errors import CanterError
from canter.core.stream import transitions
from canter.core.trees import from_named, to_named
from canter.core.types import Array, Arrays, Clock, HostEnv, Step, under
from canter.runners.actor import Weights, draw_keys
from canter.runners.collector import DIVERGED
from canter.runners.episodes import EpisodeCounter, EpisodeWindow, by_env
from canter.runners.league import League
from canter.runners.placement import Placement
from canter.runners.self_play import SelfPlay


class Stream(enum.IntEnum):
    """A run's independent random streams."""

    WEIGHTS = 0
    ENV = 1
    TRAINING = 2
    EVALUATION = 3


def random_stream(seed: int, stream: Stream, *indices: int) -> np.random.Generator:
    """Depends on nothing but its arguments, so a resumed run needs no saved generator."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *indices)))


class Runner(abc.ABC):
    """States are held as flat lists of arrays, since flattening modules for each call would cost more than
    small updates."""

    def __init__(self, env: HostEnv, agent: Learner, state: State, seed: int, placement: Placement) -> None:
        self.env, self.agent, self.seed, self.placement = env, agent, seed, placement
        self.slots = env.num_envs * placement.processes
        self.envs = self.slots // env.spec.width
        self.league: League | None = None
        self.iteration = self.env_steps = 0
        self.counter, self.window = EpisodeCounter(self.envs), EpisodeWindow(self.envs)
        self.seconds: dict[str, float] = {}
        """Where the time has gone."""
        self._structure, self._policy_structure = jax.tree.structure(state), jax.tree.structure(agent.policy(state))
        self._diagnostics: dict[str, Array] = {}
        coefficients, self._shapes = eqx.partition(agent, lambda leaf: isinstance(leaf, float))
        values, self._layout = jax.tree.flatten(coefficients)
        self._coefficients = np.array(values, np.float32)
        self.state = state

    def _traced(self, leaves: list[Array], coefficients: Array) -> tuple[Learner, State]:
        """The agent and its state within a compiled call."""
        agent = eqx.combine(jax.tree.unflatten(self._layout, list(coefficients)), self._shapes)
        return agent, jax.tree.unflatten(self._structure, leaves)

    @property
    def state(self) -> State:
        """Valid until the next `advance`, which reuses its buffers."""
        self.settle()
        return jax.tree.unflatten(self._structure, self.placement.local(self._leaves))

    @state.setter
    def state(self, state: State) -> None:
        self._leaves = [self.placement.put(leaf) for leaf in jax.tree.leaves(state)]
        self.weights: Weights = jax.device_put([np.array(leaf) for leaf in jax.tree.leaves(self.agent.policy(state))])

    @property
    def policy(self) -> Policy:
        self.settle()
        return jax.tree.unflatten(self._policy_structure, self.weights)

    @abc.abstractmethod
    def restart_episodes(self) -> None: ...

    @abc.abstractmethod
    def advance(self, progress: float) -> None:
        """One rollout and one update. If the env fails, the learner's state stays sound."""

    def settle(self, backlog: int = 0) -> None:  # noqa: B027
        """Waits until no more than `backlog` updates are under way, and raises the error of any that failed."""

    def catch_up(self, progress: float) -> None:  # noqa: B027
        """Learns from whatever has been collected and not yet used."""

    @abc.abstractmethod
    def _position(self, mid_episode: bool) -> dict[str, Any]:
        """What the next rollout starts from."""

    @abc.abstractmethod
    def _return_to(self, saved: Arrays) -> bool:
        """Takes back a position, and returns whether it held the episodes."""

    def close(self) -> None:  # noqa: B027
        """Releases threads."""

    def _keys(self, count: int) -> Array:
        return draw_keys(random_stream(self.seed, Stream.TRAINING, self.iteration), count)

    def _clock(self, progress: float) -> Clock:
        return Clock(np.float32(progress), np.float32(self.env_steps))

    def _spend(self, purpose: str, seconds: float) -> None:
        self.seconds[purpose] = self.seconds.get(purpose, 0.0) + seconds

    def _count(self, steps: Step) -> None:
        steps = by_env(steps, self.env.spec.width)
        self.window.add(finished := self.counter.add(steps))
        self.env_steps += int(transitions(steps).valid.sum())
        self.iteration += 1
        if self.league and self.league.record(finished, self.env_steps):
            self.league.promote(self.policy, self.env_steps)
            self.env.opponent = self.league.opponent

    def play_self(self, settings: SelfPlay) -> None:
        """Seats the run's own past policies opposite. Must come before the episodes start."""
        self.league = League(settings, self.policy, self.slots)
        self.env.opponent = self.league.opponent

    def diagnostics(self) -> dict[str, float]:
        """What the latest update reported."""
        return {name: float(np.asarray(value)) for name, value in self._diagnostics.items()}

    def check_weights(self) -> None:
        if not all(np.isfinite(leaf).all() for leaf in map(np.asarray, jax.tree.leaves(self.state.learner))):
            raise CanterError(DIVERGED)

    def save(self, mid_episode: bool = True) -> Arrays:
        """Copies of all but the agent's state. Without `mid_episode` the env is left out, as after it has failed."""
        self.settle()
        window = self.window
        counts = {"iteration": self.iteration, "env_steps": self.env_steps, "episodes": window.count}
        tally = {
            "seconds": self.seconds,
            "filled": window.filled,
            "window": window.totals,
            "running": self.counter.running,
            "league": self.league and self.league.standings,
        }
        return to_named(counts | tally | self._position(mid_episode and self.placement.processes == 1))

    def restore(self, saved: Arrays) -> bool:
        """Takes back what `save` gave. Returns whether episodes go on where they were; if not, they need a restart."""
        self.iteration, self.env_steps = int(saved["iteration"]), int(saved["env_steps"])
        self.window.count = int(saved["episodes"])
        self.window.filled, self.window.totals = saved["filled"], under("window/", saved)
        self.seconds.update({name: float(value) for name, value in under("seconds/", saved).items()})
        self.counter.running = under("running/", saved)
        if self.league:
            self.league.standings = from_named(self.league.standings, under("league/", saved))
            self.env.opponent = self.league.opponent
        return self.placement.processes == 1 and self._return_to(saved)
