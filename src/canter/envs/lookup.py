"""Finds the env that an id, a reference, a class or a factory stands for."""

import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium

from canter.core.errors import CanterError
from canter.core.references import attribute, import_source, load_installed_class, reference_to
from canter.core.settings import PYTHON_OBJECT
from canter.envs import registry
from canter.envs.jax_env import JaxEnv
from canter.envs.mujoco.task import MujocoTask
from canter.envs.source import EnvSource, adapt, is_built


def find_env(
    env: Any, kwargs: Mapping[str, Any], sim: str | None, self_play: bool = False, draws: bool = False
) -> EnvSource:
    """The source for an id, a reference, a class, a factory or an instance. With `draws`, it is asked for pictures."""
    source = _find(env, kwargs, sim, draws)
    if not self_play:
        return source
    if source.duel is None:
        raise CanterError(f"Self-play needs a two-player game of PettingZoo or pgx, and {source.name} is not one.")
    return dataclasses.replace(source, make=source.duel())


def _find(env: Any, kwargs: Mapping[str, Any], sim: str | None, draws: bool) -> EnvSource:
    def keywords(recipe: Any) -> Mapping[str, Any]:
        return {**kwargs, "render_mode": "rgb_array"} if draws and _takes_render_mode(recipe, sim) else kwargs

    if isinstance(env, str):
        where, _, name = env.rpartition(":")
        module = import_source(where) if where else None
        is_id = name in gymnasium.registry or not name.replace(".", "").isidentifier()
        if module is None or (is_id and not hasattr(module, name)):  # Gymnasium's `module:Id` registers, then makes
            source = _from_id(name, env, keywords(name), sim)
            return dataclasses.replace(source, fingerprint={**source.fingerprint, "the env's id": name})
        reference = f"{module.__file__}:{name}" if where.endswith(".py") else env
        factory = attribute(module, name, where)
        source = _from_callable(factory, keywords(factory), sim)
        return dataclasses.replace(source, name=name, reference=reference)
    if is_built(env):
        if kwargs:
            raise CanterError(
                "env_kwargs cannot change an env that is already built. Pass its class or a factory instead."
            )
        return adapt(env, functools.partial(copy.deepcopy, env) if isinstance(env, MujocoTask) else None, sim)
    return _from_callable(env, keywords(env), sim)


def _takes_render_mode(recipe: Any, sim: str | None) -> bool:
    if isinstance(recipe, str):
        return recipe.startswith("pettingzoo/") or (sim not in registry.POOLS and recipe in gymnasium.registry)
    parameters = inspect.signature(recipe).parameters.values() if callable(recipe) else ()
    return any(own.name == "render_mode" or own.kind is own.VAR_KEYWORD for own in parameters)


def stored_env(reference: str) -> Any:
    """What a run folder's `env` may be followed to: a registered id, or an installed env class."""
    if reference != PYTHON_OBJECT and ":" not in reference:
        return reference
    if loaded := load_installed_class(reference, (gymnasium.Env, MujocoTask, JaxEnv)):
        return loaded
    if reference == PYTHON_OBJECT:
        raise CanterError(
            "This run's env was a Python object, so the run cannot name it. "
            "Pass it again with --env file.py:Name or env=."
        )
    raise CanterError(
        "This run's env is code, which a run folder is not trusted to load. If it is yours, pass it again: "
        f"--env {reference}"
    )


def _from_id(name: str, reference: str, kwargs: Mapping[str, Any], sim: str | None) -> EnvSource:
    sim, spec = registry.locate(name, sim)
    if sim in registry.POOLS:
        make = registry.pool(sim, name, kwargs)
        return EnvSource(name, reference, sim, lambda num_envs, resources: make(num_envs, resources.threads), {})
    create: Callable[[], Any]
    in_python = spec is not None or name.startswith("pettingzoo/")
    if spec is None:
        create = functools.partial(registry.make_from_suite, "pettingzoo" if in_python else sim, name, **kwargs)
    elif sim == "mujoco":
        create = functools.partial(registry.native_task(spec), spec, **kwargs)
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
    source = adapt(instance, create, sim if in_python else None)
    return dataclasses.replace(source, name=name, reference=reference, sim=source.sim if in_python else sim)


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
    return dataclasses.replace(adapt(create(), create, sim, factory), reference=reference_to(factory))
