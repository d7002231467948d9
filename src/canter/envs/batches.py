"""Makes batches of a Python env, in this process or in workers, whichever is faster."""

import contextlib
import dataclasses
import pickle
import time
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np

from canter.core.errors import CanterError
from canter.core.spaces import ACTION_MASK, Spec
from canter.core.types import Arrays, HostEnv, Step


@dataclasses.dataclass(frozen=True)
class Resources:
    """What a batch of envs may use."""

    threads: int
    timeout: float = 60.0
    steps: int = 0
    """About how many steps it will take, which decides whether starting workers pays."""


def batches(
    batch: Any, spec: Spec, instance: Any, create: Callable[[], Any] | None, sim: str
) -> Callable[[int, Resources], HostEnv]:
    """`batch` is the class that steps a list of envs. Without `create`, `instance` is the only one, and the user's."""
    unused = [instance]

    def make(count: int, resources: Resources) -> HostEnv:
        if create is None:
            return batch([instance], spec, owned=False)
        # A curriculum might remember the trial's steps, so they get an env of their own.
        with contextlib.closing(batch([unused.pop() if unused else create()], spec)) as trial:
            in_workers = sim == "workers" or (sim != "serial" and _workers_pay(trial, create, count, resources))
        if in_workers:
            from canter.envs.workers import WorkerEnv

            return WorkerEnv(batch, create, spec, count, resources.threads, resources.timeout)
        envs = [create() for _ in range(count)]
        if len({id(env.unwrapped) for env in envs}) < count:
            raise CanterError("The env's factory returns the same env each time. It must build a new one.")
        return batch(envs, spec)

    return make


def _plain_action(spec: Spec, row: Step) -> Arrays:
    """The middle of each continuous range, and the first legal value of each choice."""
    action: Arrays = {}
    for group in spec.groups or [spec.group_of(0)]:
        codec, count = group.spec.codec, len(row.first)
        masks = group.own(row.obs).get(ACTION_MASK, np.ones((count, sum(codec.counts))))
        choices = [mask.argmax(1) for mask in np.split(masks, np.cumsum(codec.counts, dtype=int), 1)[:-1]]
        decoded = codec.decode(np.column_stack([np.zeros((count, codec.continuous)), *choices]))
        action |= {group.qualified(name): part for name, part in decoded.items()}
    return action


def _workers_pay(trial: HostEnv, create: Callable[[], Any], count: int, resources: Resources) -> bool:
    """Whether sharing out the steps saves more than the messages (about 0.2 ms a batch) and the start (1.5 s) cost."""
    workers = min(count, resources.threads)
    if workers < 2 or not resources.steps:
        return False
    row, seconds = trial.reset(0), []
    for _ in range(3):
        action, began = _plain_action(trial.spec, row), time.perf_counter()
        row = trial.step(action)
        seconds.append(time.perf_counter() - began)
    if resources.steps * (min(seconds) * (1 - 1 / workers) - 2e-4 / count - 1e-5) < 1.5:
        return False
    try:
        cloudpickle.dumps(create)
    except (pickle.PicklingError, TypeError):
        return False
    return True
