"""Picks the adapter for an env object, and gives a recipe for batches of it."""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium

from canter.core.errors import CanterError
from canter.core.settings import PYTHON_OBJECT
from canter.core.types import HostEnv
from canter.envs.batches import Resources, batches
from canter.envs.device import BatchSimulator, DeviceBatch, Simulator
from canter.envs.duels import DuelEnv, describe_duel
from canter.envs.fingerprint import code_fingerprint, data_fingerprint, model_fingerprint
from canter.envs.jax_env import JaxEnv
from canter.envs.jax_games import Pgx
from canter.envs.mujoco.task import MujocoTask
from canter.envs.serial import SerialEnv, describe, layers
from canter.envs.tensors import TensorEnv, steps_tensors
from canter.envs.vector import VectorAdapter
from canter.envs.zoo import TeamEnv, describe_team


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
    duel: Callable[[], Callable[[int, Resources], HostEnv]] | None = None
    """For a game, gives the `make` of self-play."""
    single: Callable[[], Any] | None = None
    """Makes one Gymnasium env, as it is."""


def adapt(instance: Any, create: Callable[[], Any] | None, sim: str | None, factory: Any = None) -> EnvSource:
    """`create` makes more envs like `instance`, which is then Canter's to close.

    Without it, the user keeps the only one.
    """
    stack = list(layers(instance))
    if members := getattr(stack[-1], "envs", None) if isinstance(stack[-1], gymnasium.vector.SyncVectorEnv) else None:
        stack += layers(members[0])
    if _is_pettingzoo(instance):
        stack.append(instance.unwrapped)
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
    if isinstance(instance, JaxEnv | BatchSimulator) or is_of(instance, "pgx", "Env"):
        simulator = _simulator(instance)

        def make_batch(count: int, _: Resources) -> HostEnv:
            return DeviceBatch(simulator, count)

        duel = (lambda: make_batch) if simulator.has_opponent else None
        return source(_choose(name, sim, "jax"), make_batch, fingerprint, on_device=True, duel=duel)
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
    if _is_pettingzoo(instance):
        return _adapt_game(source, instance, create, sim, fingerprint)
    if not isinstance(instance, gymnasium.Env):
        raise CanterError(
            f"The env is a {type(instance).__name__}. It must be a gymnasium.Env, a VectorEnv, a PettingZoo env, "
            "a canter.MujocoTask or a canter.JaxEnv."
        )
    sim = _choose(name, sim, *(("gymnasium", "serial", "workers") if create else ("serial",)))
    make = batches(SerialEnv, describe(instance), instance, create, sim)
    return source(sim, make, fingerprint, None if create else 1, create is not None, single=create)


def is_of(instance: Any, package: str, *classes: str) -> bool:
    """`isinstance`, for the classes of a package that may not be installed."""
    module = sys.modules.get(package)
    return module is not None and isinstance(instance, tuple(getattr(module, name) for name in classes))


def _is_pettingzoo(instance: Any) -> bool:
    return is_of(instance, "pettingzoo", "ParallelEnv", "AECEnv")


def is_built(env: Any) -> bool:
    """Whether this is an env, rather than a recipe for one."""
    kinds = MujocoTask, JaxEnv, HostEnv, gymnasium.Env, gymnasium.vector.VectorEnv
    return isinstance(env, kinds) or steps_tensors(env) or _is_pettingzoo(env) or is_of(env, "pgx", "Env")


def _simulator(instance: Any) -> BatchSimulator:
    if isinstance(instance, JaxEnv):
        return Simulator(instance)
    return instance if isinstance(instance, BatchSimulator) else Pgx(instance)


def _adapt_game(
    source: Any, instance: Any, create: Callable[[], Any] | None, sim: str | None, fingerprint: Mapping[str, str]
) -> EnvSource:
    """A game whose players can all move at once is a team, unless self-play is asked for. Any other is a duel."""
    from pettingzoo.utils import conversions

    def converted(convert: Callable[[Any], Any]) -> tuple[Any, Callable[[], Any] | None]:
        return convert(instance), None if create is None else lambda: convert(create())

    parallel, fixed = is_of(instance, "pettingzoo", "ParallelEnv"), (None if create else 1, create is not None)
    sim = _choose(type(instance).__name__, sim, *(("pettingzoo", "serial", "workers") if create else ("serial",)))

    def duel() -> Callable[[int, Resources], HostEnv]:
        game, more = converted(conversions.parallel_to_aec) if parallel else (instance, create)
        return batches(DuelEnv, describe_duel(game), game, more, "serial")

    if not (parallel or getattr(instance, "metadata", {}).get("is_parallelizable")):
        return source(sim, (make := duel()), fingerprint, *fixed, duel=lambda: make)
    game, more = (instance, create) if parallel else converted(conversions.aec_to_parallel)
    return source(sim, batches(TeamEnv, describe_team(game), game, more, sim), fingerprint, *fixed, duel=duel)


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
