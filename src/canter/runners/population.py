"""Trains many seeds of one config as one `vmap` of the compiled loop."""

import concurrent.futures
import operator
import time
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from canter.core.types import Array
from canter.runners.compiled import CompiledRunner

_STACKED = ("_leaves", "_world", "weights")


class Member(CompiledRunner):
    """While it trains, its arrays are rows of its stack's, taken out only when they are read."""

    stack: "Stack | None" = None

    def __getattr__(self, name: str) -> Any:
        if self.stack is None or name not in _STACKED:
            raise AttributeError(name)
        index = self.stack.members.index(self)
        return [_row(leaf, index) for leaf in self.stack.arrays[name]]


class Stack:
    """Members that advance in one call."""

    def __init__(self, members: Sequence[Member], iterate: Any) -> None:
        self.members, self._iterate = list(members), iterate
        self.arrays: dict[str, list[Array]] = {}
        for name in _STACKED:
            rows = zip(*(vars(member).pop(name) for member in members), strict=True)
            self.arrays[name] = jax.device_put([np.stack(leaves) for leaves in rows])
        for member in members:
            member.stack = self

    def advance(self, progress: Mapping[Member, float]) -> None:
        began = time.perf_counter()
        for member in self.members:
            if member.stack and member not in progress:  # it keeps what it has, and its row idles along
                vars(member).update({name: getattr(member, name) for name in _STACKED}, stack=None)
        if not any(member.stack for member in self.members):
            return
        each = [member.inputs(progress.get(member, 1.0)) for member in self.members]
        inputs = jax.tree.map(lambda *rows: np.stack(rows), *each)
        *arrays, diagnostics, steps = self._iterate(self.arrays["_leaves"], self.arrays["_world"], *inputs)
        self.arrays, results = dict(zip(_STACKED, arrays, strict=True)), jax.device_get((diagnostics, steps))
        for index, member in enumerate(self.members):
            if member.stack:
                member.absorb(began, *jax.tree.map(operator.itemgetter(index), results))


class Population:
    """On a CPU each core takes a share of the seeds, since XLA spreads such small operations poorly."""

    def __init__(self, members: Sequence[Member], cores: int) -> None:
        count = min(cores, len(members)) if jax.default_backend() == "cpu" else 1
        iterate = jax.jit(jax.vmap(members[0].iterate), donate_argnums=(0, 1))
        self._stacks = [Stack(members[start::count], iterate) for start in range(count)]
        self._threads = concurrent.futures.ThreadPoolExecutor(count, "canter-seeds")

    def advance(self, progress: Mapping[Member, float]) -> None:
        """Advances the members that are given a progress. One that is left out has ended."""
        calls = [self._threads.submit(stack.advance, progress) for stack in self._stacks]
        concurrent.futures.wait(calls)
        for call in calls:
            call.result()

    def close(self) -> None:
        self._threads.shutdown()


def _row(stacked: Array, index: int) -> Array:
    return jax.device_put(np.array(np.asarray(stacked)[index])) if jax.default_backend() == "cpu" else stacked[index]
