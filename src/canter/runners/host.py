"""Trains on a host simulator: collect a rollout, learn from it, repeat."""

import concurrent.futures
import time
from typing import Any

import jax
import numpy as np

from canter.core.agent import Learner, State
from canter.core.trees import from_named, under
from canter.core.types import GAME_OVER, SCORE, Array, Arrays, Clock, HostEnv, Trajectory
from canter.runners.actor import Actor, Weights, acting_devices
from canter.runners.base import Runner, Stream, random_stream
from canter.runners.collector import Collector
from canter.runners.placement import ONE_DEVICE, Placement


class HostRunner(Runner):
    """With `overlap`, a thread learns from each rollout while the next is collected.

    Acting then lags learning by exactly one update, whatever the threads' timing, so runs still repeat.
    """

    def __init__(
        self, env: HostEnv, agent: Learner, state: State, seed: int, overlap: bool, placement: Placement = ONE_DEVICE
    ) -> None:
        super().__init__(env, agent, state, seed, placement)
        self.collector = Collector(env, Actor(self.policy, "sample"), self.seconds)
        self.pending: Trajectory | None = None
        """With `overlap`, the rollout that has been collected but not yet learned from."""
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "canter-learner") if overlap else None
        self._compiled = False
        self._devices, self._acting_device = acting_devices(), None

        def learn(leaves: list[Array], coefficients: Array, trajectory: Trajectory, clock: Clock, key: Array) -> Any:
            agent, state = self._traced(leaves, coefficients)
            state, diagnostics = agent.learn(state, trajectory, clock, key)
            return jax.tree.leaves(state), jax.tree.leaves(agent.policy(state)), diagnostics

        self._learn = placement.compile(learn, donated=(0,))

    def restart_episodes(self) -> None:
        self.collector.reset(
            int(random_stream(self.seed, Stream.ENV, self.iteration, self.placement.process).integers(2**63))
        )
        self.collector.steps_taken = self.iteration * self.agent.horizon
        self.counter.running.clear()

    def advance(self, progress: float) -> None:
        keys, clock = self._keys(1 + self.placement.processes * self.agent.horizon), self._clock(progress)
        self.env.set_progress(progress)
        weights, learning = self._acting_weights(), None
        if self._thread and self.pending:
            learning, self.pending = self._thread.submit(self._update, self.pending, clock, keys[0]), None
        try:
            trajectory = self.collector.collect(weights, keys[1 + self.placement.process :: self.placement.processes])
        finally:
            if learning:
                learning.result()
        trajectory = self._join(trajectory)
        self._count(trajectory.steps)
        trajectory = trajectory._replace(steps=trajectory.steps._replace(info={}))
        if self._thread:
            self.pending = trajectory
        else:
            self._update(trajectory, clock, keys[0])

    def _acting_weights(self) -> Weights:
        if len(self._devices) == 1:
            return self.weights
        if self._acting_device is None:
            collector = self.collector
            self._acting_device = collector.actor.fastest_device(
                self.weights, collector.carry, collector.row, self._devices
            )
        return jax.device_put(self.weights, self._acting_device)

    def _join(self, trajectory: Trajectory) -> Trajectory:
        """The rollouts of all processes. Only the scores are kept of `info`, as other keys may be missing from some."""
        if self.placement.processes == 1:
            return trajectory
        scores = {
            name: np.float32(value) for name, value in trajectory.steps.info.items() if name in (SCORE, GAME_OVER)
        }
        rows = self.placement.join(trajectory._replace(steps=trajectory.steps._replace(info=scores), carry=None), 1)
        return rows._replace(carry=self.placement.join(jax.device_get(trajectory.carry), 0))

    def catch_up(self, progress: float) -> None:
        if self.pending:
            self._update(self.pending, self._clock(progress), self._keys(1)[0])
            self.pending = None

    def _update(self, trajectory: Trajectory, clock: Clock, key: Array) -> None:
        began, trajectory = time.perf_counter(), trajectory._replace(carry=jax.device_get(trajectory.carry))
        self._leaves, weights, self._diagnostics = self._learn(self._leaves, self._coefficients, trajectory, clock, key)
        self.weights = self.placement.local(weights)
        self.weights[0].block_until_ready()
        self._spend("learn" if self._compiled else "compile", time.perf_counter() - began)
        self._compiled = True

    def _position(self, mid_episode: bool) -> dict[str, Any]:
        episodes = (
            {"row": self.collector.row, "carry": self.collector.carry, "env": self.env.save()} if mid_episode else {}
        )
        return {"pending": self.pending, **episodes}

    def _return_to(self, saved: Arrays) -> bool:
        collector = self.collector
        collector.steps_taken = self.iteration * self.agent.horizon
        if pending := under("pending/", saved):
            self.pending = from_named(Trajectory(collector.row, 0, 0, collector.carry), pending, exact=False)
        if not self.env.restore(under("env/", saved)):
            return False
        position: dict[str, Any] = from_named(
            {"row": collector.row, "carry": collector.carry}, saved, only=("row/", "carry")
        )
        collector.row, collector.carry = position["row"], position["carry"]
        return True

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown()
