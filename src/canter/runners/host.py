"""Trains on a host simulator: collect a rollout, learn from it, repeat."""

import collections
import concurrent.futures
import time
from typing import Any

import jax
import numpy as np

from canter.core.agent import Learner, State
from canter.core.trees import from_named
from canter.core.types import GAME_OVER, SCORE, Array, Arrays, Clock, HostEnv, Trajectory, under
from canter.envs.groups import EnvGroups
from canter.runners.actor import Actor, Weights, acting_devices
from canter.runners.base import Runner, Stream, random_stream
from canter.runners.collector import Collector
from canter.runners.groups import GroupedCollector
from canter.runners.placement import ONE_DEVICE, Placement


class HostRunner(Runner):
    """With `overlap`, a thread learns from each rollout while the next is collected.

    Acting then lags learning by exactly one update, whatever the threads' timing, so runs still repeat. With
    `max_lag` too, neither waits for the other until that many updates are outstanding, and runs no longer repeat.
    """

    def __init__(
        self,
        env: HostEnv,
        agent: Learner,
        state: State,
        seed: int,
        overlap: bool,
        placement: Placement = ONE_DEVICE,
        max_lag: int | None = None,
    ) -> None:
        self._updates: collections.deque[concurrent.futures.Future[None]] = collections.deque()
        super().__init__(env, agent, state, seed, placement)
        actor = Actor(self.policy, "sample")
        collector: Any = GroupedCollector if isinstance(env, EnvGroups) else Collector
        self.collector: Collector | GroupedCollector = collector(env, actor, self.seconds)
        self.pending: Trajectory | None = None
        """With `overlap`, the rollout that has been collected but not yet handed to the learner."""
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "canter-learner") if overlap else None
        self._max_lag, self._lag, self._compiled = max_lag, 0, False
        self._devices, self._acting_device = acting_devices(), None
        self._saved_env: Arrays = {}

        def learn(leaves: list[Array], coefficients: Array, trajectory: Trajectory, clock: Clock, key: Array) -> Any:
            agent, state = self._traced(leaves, coefficients)
            state, diagnostics = agent.learn(state, trajectory, clock, key)
            return jax.tree.leaves(state), jax.tree.leaves(agent.policy(state)), diagnostics

        self._learn = placement.compile(learn, donated=(0,))

    def restart_episodes(self) -> None:
        rng = random_stream(self.seed, Stream.ENV, self.iteration, self.placement.process)
        self.collector.reset(int(rng.integers(2**63)))
        self.counter.running.clear()

    def advance(self, progress: float) -> None:
        if not self._thread:
            self.catch_up(progress)  # a run that overlapped may be resumed without
        process, processes, horizon = self.placement.process, self.placement.processes, self.agent.horizon
        keys, clock = self._keys(1 + processes * horizon), self._clock(progress)
        self.env.set_progress(progress)
        self.settle(backlog=(self._max_lag or 1) - 1)
        self._lag = len(self._updates) + bool(self.pending)
        weights = self._acting_weights()
        if self._thread and self.pending:
            self._updates.append(self._thread.submit(self._update, self.pending, clock, keys[0]))
            self.pending = None
        trajectory = self._join(
            self.collector.collect(weights, keys[1 + process :: processes], self.iteration * horizon)
        )
        self._count(trajectory.steps)
        trajectory = trajectory._replace(steps=trajectory.steps._replace(info={}))
        if self._thread:
            # The update goes on while the caller logs. Whatever reads its results waits for it.
            self.pending = trajectory
        else:
            self._update(trajectory, clock, keys[0])

    def settle(self, backlog: int = 0) -> None:
        while self._updates and (len(self._updates) > backlog or self._updates[0].done()):
            self._updates.popleft().result()

    def catch_up(self, progress: float) -> None:
        self.settle()
        if self.pending:
            self._update(self.pending, self._clock(progress), self._keys(1)[0])
            self.pending = None

    def _acting_weights(self) -> Weights:
        if len(self._devices) == 1:
            return self.weights
        if self._acting_device is None:
            self._acting_device = self.collector.actor.fastest_device(
                self.weights, *self.collector.position, self._devices
            )
        return jax.device_put(self.weights, self._acting_device)

    def _join(self, trajectory: Trajectory) -> Trajectory:
        """The rollouts of all processes. Only the scores are kept of `info`, as other keys may be missing from some."""
        if self.placement.processes == 1:
            return trajectory
        steps = trajectory.steps
        scores = {name: np.float32(value) for name, value in steps.info.items() if name in (SCORE, GAME_OVER)}
        rows = self.placement.join(trajectory._replace(steps=steps._replace(info=scores), carry=None), 1)
        return rows._replace(carry=self.placement.join(jax.device_get(trajectory.carry), 0))

    def _update(self, trajectory: Trajectory, clock: Clock, key: Array) -> None:
        began, trajectory = time.perf_counter(), trajectory._replace(carry=jax.device_get(trajectory.carry))
        self._leaves, weights, diagnostics = self._learn(self._leaves, self._coefficients, trajectory, clock, key)
        weights[0].block_until_ready()
        self.weights, self._diagnostics = self.placement.local(weights), diagnostics
        self._spend("learn" if self._compiled else "compile", time.perf_counter() - began)
        self._compiled = True

    def diagnostics(self) -> dict[str, float]:
        self.settle(backlog=self._max_lag or 0)
        return super().diagnostics() | {"policy_lag": self._lag}

    def _position(self, mid_episode: bool) -> dict[str, Any]:
        """An env that has failed cannot be asked for its state, so its curriculum goes on from the last that
        it gave."""
        if not mid_episode:
            return {"pending": self.pending, "env": self._saved_env}
        self._saved_env, (row, carry) = self.env.save(), self.collector.position
        return {"pending": self.pending, "env": self._saved_env, "row": row, "carry": carry}

    def _return_to(self, saved: Arrays) -> bool:
        row, carry = self.collector.position
        if pending := under("pending/", saved):
            self.pending = from_named(Trajectory(row, 0, 0, carry), pending, exact=False)
        self._saved_env = under("env/", saved)
        if not (self.env.restore(self._saved_env) and under("row/", saved)):
            return False
        position: dict[str, Any] = from_named({"row": row, "carry": carry}, saved, only=("row/", "carry"))
        self.collector.position = position["row"], position["carry"]
        return True

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown(cancel_futures=True)
        if isinstance(self.collector, GroupedCollector):
            self.collector.close()
