"""Double buffering: while one group of envs is simulated, the policy acts for another."""

import concurrent.futures
import time

import jax
import numpy as np

from canter.core.types import Array, Step, Trajectory, join_steps
from canter.envs.groups import EnvGroups
from canter.runners.actor import Actor, Weights
from canter.runners.collector import Collector


class GroupedCollector:
    """A collector and a thread for each group.

    No group waits for another within a rollout, so timing changes nothing.
    """

    def __init__(self, env: EnvGroups, actor: Actor, seconds: dict[str, float]) -> None:
        self.env, self.actor, self.seconds = env, actor, seconds
        size = env.groups[0].num_envs
        self.parts = [Collector(group, actor, first_slot=index * size) for index, group in enumerate(env.groups)]
        self._threads = concurrent.futures.ThreadPoolExecutor(len(self.parts), "canter-actor")

    def reset(self, seed: int) -> None:
        for part, own in zip(self.parts, self.env.seeds(seed), strict=True):
            part.reset(own)

    def collect(self, weights: Weights, keys: Array, steps_taken: int = 0) -> Trajectory:
        began = time.perf_counter()
        futures = [
            self._threads.submit(part.collect, weights, keys + np.array([0, index], np.uint32), steps_taken)
            for index, part in enumerate(self.parts)
        ]
        concurrent.futures.wait(futures)
        steps, actions, extras, carries = zip(*(future.result() for future in futures), strict=True)
        self.seconds["simulate"] = self.seconds.get("simulate", 0.0) + time.perf_counter() - began
        carry = None if carries[0] is None else np.concatenate(carries)
        return Trajectory(join_steps(steps, 1), np.concatenate(actions, 1), np.concatenate(extras, 1), carry)

    @property
    def position(self) -> tuple[Step, Array | None]:
        rows, carries = zip(*(part.position for part in self.parts), strict=True)
        return join_steps(rows, 0), None if carries[0] is None else np.concatenate(carries)

    @position.setter
    def position(self, position: tuple[Step, Array | None]) -> None:
        for index, part in enumerate(self.parts):
            part.position = jax.tree.map(lambda x, index=index: np.split(x, len(self.parts))[index], position)

    def close(self) -> None:
        self._threads.shutdown()
