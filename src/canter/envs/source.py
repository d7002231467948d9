"""Picks the adapter for an env object, and gives a recipe for batches of it."""

import contextlib
import dataclasses
import functools
import inspect
import pickle
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium
import numpy as np

from canter.core.errors import CanterError
from canter.core.settings import PYTHON_OBJECT
from canter.core.spaces import ACTION_MASK
from canter.core.types import HostEnv
from canter.envs.fingerprint import code_fingerprint, data_fingerprint, model_fingerprint
from canter.envs.jax_env import JaxEnv
from canter.envs.mujoco.task import MujocoTask
from canter.envs.serial import Env, SerialEnv, describe, layers
from canter.envs.tensors import TensorEnv, steps_tensors
from canter.envs.vector import VectorAdapter


@dataclasses.dataclass(frozen=True)
class Resources:
    """What a batch of envs may use."""

    threads: int
    timeout: float = 60.0
    steps: int = 0
    """About how many steps it will take, which decides whether starting workers pays."""


@dataclasses.dataclass(frozen=True)
class EnvSource:
    name: str
    reference: str
    """What a config stores. With `env_kwargs` it rebuilds this very env, or else it is `PYTHON_OBJECT`."""
    sim: str
    make: Callable[[int, Resources], HostEnv]
    fingerprint: Mapping[str, str]
    num_envs: int | None = None
    """Set where the user's object fixes the size of the batch."""
    repeatable: bool = True
    """Whether `make` gives a separate env each time, as evaluation during training needs."""
    on_device: bool = False


def adapt(instance: Any, create: Callable[[], Any] | None, sim: str | None, factory: Any = None) -> EnvSource:
    """`create` makes more envs like `instance`, which is then Canter's to close.

    Without it, the user keeps the only one.
    """
    stack = list(layers(instance))
    if members := getattr(stack[-1], "envs", None) if isinstance(stack[-1], gymnasium.vector.SyncVectorEnv) else None:
        stack += layers(members[0])
    base, registered = stack[-1], getattr(stack[-1], "spec", None)
    fingerprint = code_fingerprint([*map(type, stack), *([factory] if factory else [])])
    if isinstance(registered, gymnasium.envs.registration.EnvSpec):
        limits = [getattr(layer, "_max_episode_steps", None) for layer in stack]
        recipe = [
            registered.id,
            registered.kwargs,
            [type(layer).__name__ for layer in stack if not isinstance(layer, _CHECKERS)],
            [*filter(None, limits)],
        ]
        fingerprint |= data_fingerprint("the env's id, keywords or wrappers", recipe)
    name = str(getattr(registered, "id", type(base).__name__))
    source = functools.partial(EnvSource, name, PYTHON_OBJECT)

    if isinstance(instance, MujocoTask):
        from canter.envs.mujoco.env import MujocoEnv

        assert create is not None
        path = _model_path(instance)
        return source(
            _choose(name, sim, "mujoco"),
            lambda count, resources: MujocoEnv(create(), path, count, resources.threads),
            fingerprint | model_fingerprint(path),
        )
    if isinstance(instance, JaxEnv):
        from canter.envs.device import DeviceBatch, Simulator

        simulator = Simulator(instance)
        return source(
            _choose(name, sim, "jax"), lambda count, _: DeviceBatch(simulator, count), fingerprint, on_device=True
        )
    if steps_tensors(instance):  # these simulators can be built only once in a process
        batch = TensorEnv(instance, owned=create is not None)
        return source(_choose(name, sim, "torch"), lambda *_: batch, fingerprint, batch.num_envs, False)
    if isinstance(getattr(base, "fullpath", None), str):
        fingerprint |= model_fingerprint(Path(base.fullpath))
    unused = [instance]

    def take() -> Any:
        return unused.pop() if unused else create() if create else instance

    if isinstance(instance, HostEnv):
        return source(
            _choose(name, sim, "custom"), lambda *_: take(), fingerprint, instance.num_envs, create is not None
        )
    if isinstance(instance, gymnasium.vector.VectorEnv):
        owned = create is not None
        return source(
            _choose(name, sim, "vector"),
            lambda *_: VectorAdapter(take(), owned=owned),
            fingerprint,
            instance.num_envs,
            owned,
        )
    if not isinstance(instance, gymnasium.Env):
        raise CanterError(
            f"The env is a {type(instance).__name__}. "
            "It must be a gymnasium.Env, a VectorEnv, a canter.MujocoTask or a canter.JaxEnv."
        )
    spec = describe(instance)
    if create is None:
        return source(
            _choose(name, sim, "serial"), lambda *_: SerialEnv([instance], spec, owned=False), fingerprint, 1, False
        )
    sim = _choose(name, sim, "gymnasium", "serial", "workers")

    def make(count: int, resources: Resources) -> HostEnv:
        # A curriculum might remember the trial's steps, so they get an env of their own.
        with contextlib.closing(SerialEnv([take()], spec)) as trial:
            in_workers = sim == "workers" or (sim == "gymnasium" and _workers_pay(trial, create, count, resources))
        if in_workers:
            from canter.envs.workers import WorkerEnv

            return WorkerEnv(create, spec, count, resources.threads, resources.timeout)
        envs: list[Env] = [create() for _ in range(count)]
        if len({id(env.unwrapped) for env in envs}) < count:
            raise CanterError(f"The factory of {name} returns the same env each time. It must build a new one.")
        return SerialEnv(envs, spec)

    return source(sim, make, fingerprint)


_CHECKERS = (gymnasium.wrappers.PassiveEnvChecker, gymnasium.wrappers.OrderEnforcing)


def _choose(name: str, sim: str | None, *possible: str) -> str:
    if sim is not None and sim not in possible:
        raise CanterError(f"{name} cannot run with --sim {sim}. Leave it out, or choose from: {', '.join(possible)}.")
    return sim or possible[0]


def _model_path(task: MujocoTask) -> Path:
    if not hasattr(task, "model_file"):
        raise CanterError(f"{type(task).__name__} must set `model_file` to its MJCF file.")
    path = Path(task.model_file).expanduser()
    owner = next((kind for kind in type(task).__mro__ if "model_file" in vars(kind)), type(task))
    beside = Path(getattr(inspect.getmodule(owner), "__file__", None) or "").parent / path
    if not (beside.is_file() or path.is_file()):
        raise CanterError(f"There is no model file {beside}.")
    return (beside if beside.is_file() else path).absolute()


def _workers_pay(trial: SerialEnv, create: Callable[[], Any], count: int, resources: Resources) -> bool:
    """Whether sharing out the steps saves more than the messages (about 0.2 ms a batch) and the start (1.5 s) cost."""
    workers = min(count, resources.threads)
    if workers < 2 or not resources.steps:
        return False
    codec, step, seconds = trial.spec.codec, trial.reset(0), []
    for _ in range(3):
        legal = np.split(step.obs.get(ACTION_MASK, np.ones((1, sum(codec.counts))))[0], np.cumsum(codec.counts))[:-1]
        action = codec.decode(np.array([[0.0] * codec.continuous + [mask.argmax() for mask in legal]]))
        began = time.perf_counter()
        step = trial.step(action)
        seconds.append(time.perf_counter() - began)
    if resources.steps * (min(seconds) * (1 - 1 / workers) - 2e-4 / count - 1e-5) < 1.5:
        return False
    try:
        cloudpickle.dumps(create)
    except (pickle.PicklingError, TypeError):
        return False
    return True
