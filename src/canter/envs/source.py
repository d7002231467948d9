"""Turns whatever a user passes as `env` into a recipe for batches of it."""

import contextlib
import copy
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
from canter.core.references import attribute, import_source, load_installed_class, reference_to
from canter.core.settings import PYTHON_OBJECT
from canter.core.spaces import ACTION_MASK
from canter.core.types import HostEnv
from canter.envs import registry
from canter.envs.fingerprint import code_fingerprint, data_fingerprint, model_fingerprint
from canter.envs.mujoco.task import MujocoTask
from canter.envs.serial import Env, SerialEnv, describe, layers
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


def find_env(env: Any, kwargs: Mapping[str, Any], sim: str | None) -> EnvSource:
    """The source for an id, a reference, a class, a factory or an instance."""
    if isinstance(env, str):
        where, _, name = env.rpartition(":")
        module = import_source(where) if where else None
        if module is None or (
            not hasattr(module, name) and (name in gymnasium.registry or not name.replace(".", "").isidentifier())
        ):
            return _from_id(name, env, kwargs, sim)
        reference = f"{module.__file__}:{name}" if where.endswith(".py") else env
        source = _from_callable(attribute(module, name, where), kwargs, sim)
        return dataclasses.replace(source, name=name, reference=reference)
    if isinstance(env, MujocoTask | HostEnv | gymnasium.Env | gymnasium.vector.VectorEnv):
        if kwargs:
            raise CanterError(
                "env_kwargs cannot change an env that is already built. Pass its class or a factory instead."
            )
        return _from_instance(env, functools.partial(copy.deepcopy, env) if isinstance(env, MujocoTask) else None, sim)
    return _from_callable(env, kwargs, sim)


def stored_env(reference: str) -> Any:
    """What a run folder's `env` may be followed to: a registered id, or an installed env class."""
    if reference != PYTHON_OBJECT and ":" not in reference:
        return reference
    if loaded := load_installed_class(reference, (gymnasium.Env, MujocoTask)):
        return loaded
    if reference == PYTHON_OBJECT:
        raise CanterError(
            "This run's env was a Python object, so the run cannot name it. Pass it again with --env file.py:Name or env=."
        )
    raise CanterError(
        f"This run's env is code, which a run folder is not trusted to load. If it is yours, pass it again: --env {reference}"
    )


def _from_id(name: str, reference: str, kwargs: Mapping[str, Any], sim: str | None) -> EnvSource:
    sim, spec = registry.locate(name, sim)
    if sim in registry.POOLS:
        make = registry.pool(sim, name, kwargs)
        return EnvSource(name, reference, sim, lambda num_envs, resources: make(num_envs, resources.threads), {})
    assert spec is not None
    if sim == "mujoco":
        create: Callable[[], Any] = functools.partial(registry.native_task(spec), spec, **kwargs)
    else:
        create = functools.partial(gymnasium.make, spec, **kwargs)
    try:
        instance = create()
    except (gymnasium.error.Error, ImportError) as error:
        raise CanterError(f"{name} cannot be made: {error}") from error
    except TypeError as error:
        if "keyword argument" not in str(error) and "required positional" not in str(error):
            raise
        raise CanterError(
            f"{name} cannot be made with env_kwargs={dict(kwargs)}: {str(error).partition(' was raised')[0]}"
        ) from error
    source = _from_instance(instance, create, sim)
    return dataclasses.replace(source, name=name, reference=reference)


def _from_callable(factory: Any, kwargs: Mapping[str, Any], sim: str | None) -> EnvSource:
    if not callable(factory):
        raise CanterError(
            f"env must be an id, a class, a factory, a VectorEnv or a Canter env, not {type(factory).__name__}."
        )
    name = getattr(factory, "__name__", "env")
    if inspect.isabstract(factory):
        raise CanterError(f"{name} must define {' and '.join(sorted(factory.__abstractmethods__))}.")
    try:
        inspect.signature(factory).bind(**kwargs)
    except TypeError as error:
        raise CanterError(f"{name} cannot be called with env_kwargs={dict(kwargs)}: {error}.") from error
    create = functools.partial(factory, **kwargs)
    return dataclasses.replace(_from_instance(create(), create, sim, factory), reference=reference_to(factory))


def _from_instance(instance: Any, create: Callable[[], Any] | None, sim: str | None, factory: Any = None) -> EnvSource:
    """`create` makes more envs like `instance`, which is then Canter's to close. Without it, the user keeps the only one."""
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
            f"The env is a {type(instance).__name__}. It must be a gymnasium.Env, a VectorEnv or a canter.MujocoTask."
        )
    spec = describe(instance)
    if create is None:
        return source(
            _choose(name, sim, "serial"), lambda *_: SerialEnv([instance], spec, owned=False), fingerprint, 1, False
        )
    sim = _choose(name, sim, "gymnasium", "serial", "workers")

    def make(count: int, resources: Resources) -> HostEnv:
        with contextlib.closing(
            SerialEnv([take()], spec)
        ) as trial:  # a curriculum might remember these steps, so they get their own env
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
        legal = (
            np.split(step.obs[ACTION_MASK][0], np.cumsum(codec.counts)[:-1])
            if trial.spec.masked
            else np.ones((len(codec.counts), 1))
        )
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
