"""Trains on a host simulator: collect a rollout, learn from it, repeat."""

import concurrent.futures
import enum
import time
from typing import Any

import equinox as eqx
import jax
import numpy as np

from canter.core.agent import Learner, Policy, State
from canter.core.errors import CanterError
from canter.core.stream import transitions
from canter.core.trees import from_named, to_named, under
from canter.core.types import Array, Arrays, Clock, HostEnv, Trajectory
from canter.runners.actor import Actor, Weights, draw_keys
from canter.runners.collector import DIVERGED, Collector
from canter.runners.episodes import EpisodeCounter, EpisodeWindow


class Stream(enum.IntEnum):
    """A run's independent random streams."""

    WEIGHTS = 0
    ENV = 1
    TRAINING = 2
    EVALUATION = 3


def random_stream(seed: int, stream: Stream, index: int = 0) -> np.random.Generator:
    """Depends on nothing but its arguments, so a resumed run needs no saved generator."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, index)))


class HostRunner:
    """With `overlap`, a thread learns from each rollout while the next is collected.

    Acting then lags learning by exactly one update, whatever the threads' timing, so runs still repeat.
    """

    def __init__(self, env: HostEnv, agent: Learner, state: State, seed: int, overlap: bool) -> None:
        self.env, self.agent, self.seed = env, agent, seed
        self.iteration = self.env_steps = 0
        self.counter, self.window = EpisodeCounter(env.num_envs), EpisodeWindow(env.num_envs)
        self.pending: Trajectory | None = None
        """With `overlap`, the rollout that has been collected but not yet learned from."""
        self.seconds = {"compile": 0.0, "learn": 0.0}
        self._structure = jax.tree.structure(state)
        self._policy_structure = jax.tree.structure(agent.policy(state))
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "canter-learner") if overlap else None
        self._diagnostics: dict[str, Array] = {}
        self._compiled = False
        self.state = state
        self.collector = Collector(env, Actor(self.policy, "sample"))

        coefficients, shapes = eqx.partition(agent, lambda leaf: isinstance(leaf, float))
        values, layout = jax.tree.flatten(coefficients)
        self._coefficients = np.array(values, np.float32)

        def learn(leaves: list[Array], values: Array, trajectory: Trajectory, clock: Clock, key: Array) -> Any:
            traced = eqx.combine(jax.tree.unflatten(layout, list(values)), shapes)
            state, diagnostics = traced.learn(jax.tree.unflatten(self._structure, leaves), trajectory, clock, key)
            return jax.tree.leaves(state), jax.tree.leaves(traced.policy(state)), diagnostics

        self._learn = jax.jit(learn, donate_argnums=0)

    @property
    def state(self) -> State:
        """Valid until the next `advance`, which reuses its buffers."""
        return jax.tree.unflatten(self._structure, self._leaves)  # type: ignore[no-any-return]

    @state.setter
    def state(self, state: State) -> None:
        self._leaves = [
            leaf if isinstance(leaf, jax.Array) else jax.device_put(np.array(leaf)) for leaf in jax.tree.leaves(state)
        ]
        self.weights: Weights = jax.device_put([np.array(leaf) for leaf in jax.tree.leaves(self.agent.policy(state))])

    @property
    def policy(self) -> Policy:
        return jax.tree.unflatten(self._policy_structure, self.weights)  # type: ignore[no-any-return]

    def restart_episodes(self) -> None:
        self.collector.reset(int(random_stream(self.seed, Stream.ENV, self.iteration).integers(2**63)))
        self.counter.running.clear()

    def advance(self, progress: float) -> None:
        """One rollout and one update. If the env fails, the learner's state stays whole."""
        keys = draw_keys(random_stream(self.seed, Stream.TRAINING, self.iteration), self.agent.horizon + 1)
        clock = Clock(np.float32(progress), np.float32(self.env_steps))
        self.env.set_progress(progress)
        weights, learning = self.weights, None
        if self._thread and self.pending:
            learning, self.pending = self._thread.submit(self._update, self.pending, clock, keys[0]), None
        try:
            trajectory = self.collector.collect(weights, keys[1:])
            self.window.add(self.counter.add(trajectory.steps))
            self.env_steps += int(transitions(trajectory.steps).valid.sum())
        finally:
            if learning:
                learning.result()
        trajectory = trajectory._replace(steps=trajectory.steps._replace(info={}))
        self.iteration += 1
        if self._thread:
            self.pending = trajectory
        else:
            self._update(trajectory, clock, keys[0])

    def catch_up(self, progress: float) -> None:
        """Learns from the pending rollout, so that a run that ends has used all that it collected."""
        if self.pending:
            key = draw_keys(random_stream(self.seed, Stream.TRAINING, self.iteration), 1)[0]
            self._update(self.pending, Clock(np.float32(progress), np.float32(self.env_steps)), key)
            self.pending = None

    def _update(self, trajectory: Trajectory, clock: Clock, key: Array) -> None:
        began = time.perf_counter()
        self._leaves, self.weights, self._diagnostics = self._learn(
            self._leaves, self._coefficients, trajectory, clock, key
        )
        self.weights[0].block_until_ready()
        self.seconds["learn" if self._compiled else "compile"] += time.perf_counter() - began
        self._compiled = True

    def diagnostics(self) -> dict[str, float]:
        """What the latest update reported."""
        return {name: float(value) for name, value in self._diagnostics.items()}

    def check_weights(self) -> None:
        if not all(np.isfinite(leaf).all() for leaf in map(np.asarray, jax.tree.leaves(self.state.learner))):
            raise CanterError(DIVERGED)

    def _tally(self) -> dict[str, Any]:
        window = self.window
        counts = np.array([self.iteration, self.env_steps, self.collector.steps_taken, window.count])
        seconds = np.array([*self.seconds.values(), *self.collector.seconds.values()])
        return {
            "counts": counts,
            "seconds": seconds,
            "filled": window.filled,
            "window": window.totals,
            "running": self.counter.running,
        }

    def _position(self) -> dict[str, Any]:
        return {"row": self.collector.row, "carry": self.collector.carry}

    def save(self, mid_episode: bool = True) -> Arrays:
        """Copies of all that is not the agent's state. Without `mid_episode` the env is left out, as after it has failed."""
        return to_named(
            self._tally() | self._position() | {"pending": self.pending, "env": self.env.save() if mid_episode else {}}
        )

    def restore(self, saved: Arrays) -> bool:
        """Takes back what `save` gave. Returns whether episodes go on where they were, rather than restart."""
        self.iteration, self.env_steps, self.collector.steps_taken, self.window.count = saved["counts"].tolist()
        self.window.filled, self.window.totals = saved["filled"].copy(), under("window/", saved)
        (
            self.seconds["compile"],
            self.seconds["learn"],
            self.collector.seconds["simulate"],
            self.collector.seconds["act"],
        ) = saved["seconds"].tolist()
        self.restart_episodes()
        if pending := under("pending/", saved):
            self.pending = from_named(Trajectory(self.collector.row, 0, 0, self.collector.carry), pending, exact=False)
        if not self.env.restore(under("env/", saved)):
            self.restart_episodes()  # the env may have taken back a curriculum, which decides how episodes start
            return False
        position = from_named(self._position(), saved, only=("row/", "carry"))
        self.collector.row, self.collector.carry, self.counter.running = (
            position["row"],
            position["carry"],
            under("running/", saved),
        )
        return True

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown()
