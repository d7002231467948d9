"""Which simulator runs a task id."""

import functools
import importlib
import re
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from canter.core.errors import CanterError, suggestion
from canter.core.extras import installed, require
from canter.core.types import HostEnv

SIMULATORS = {
    "mujoco": ("mujoco", "Gymnasium's MuJoCo tasks and your own robots, as one batch on a thread pool"),
    "gymnasium": ("gymnasium", "any Gymnasium env; `serial` or `workers`, whichever is faster"),
    "serial": ("gymnasium", "Gymnasium envs in this process"),
    "workers": ("gymnasium", "Gymnasium envs in worker processes"),
    "ale": ("ale_py", "Atari through ale-py's vector env, preprocessed"),
    "envpool": ("envpool", "dm_control, Atari, Box2D, MiniGrid, Procgen and more, in C++"),
    "playground": ("mujoco_playground", "MuJoCo Playground on MJX, as playground/NAME"),
    "brax": ("brax", "Brax, as brax/NAME"),
    "gymnax": ("gymnax", "gymnax, as gymnax/NAME"),
    "pettingzoo": ("pettingzoo", "teams and two-player games, as pettingzoo/ID or your own"),
    "smax": ("jaxmarl", "JaxMARL's SMAX battles, as smax/MAP"),
    "pgx": ("pgx", "pgx's two-player games, as pgx/NAME"),
}
"""The package that each needs, and what it is for."""

POOLS = {"ale": "AtariEnv", "envpool": "PoolEnv"}
_SUITES = {
    "playground": "jax_suites.playground",
    "brax": "jax_suites.brax",
    "gymnax": "jax_suites.Gymnax",
    "pettingzoo": "zoo.registered",
    "smax": "jax_games.Smax",
    "pgx": "jax_games.Pgx",
}
_EXTRAS = {"pettingzoo": "multiagent", "pgx": "multiagent"}
_PLUGINS = {r"ALE/|.*NoFrameskip": ("ale_py", "atari"), r".*Bullet": ("pybullet_envs_gymnasium", "bullet")}
_NATIVE_ENTRY = re.compile(r"gymnasium\.envs\.mujoco\.\w+_v[45]:(\w+)Env")


def _native_name(spec: EnvSpec) -> str | None:
    match = _NATIVE_ENTRY.fullmatch(str(spec.entry_point))
    return match[1] if match and not spec.additional_wrappers else None


def native_task(spec: EnvSpec) -> Any:
    from canter.envs.mujoco import control, locomotion

    return {**vars(control), **vars(locomotion)}[_native_name(spec) or ""]


def locate(name: str, sim: str | None) -> tuple[str, EnvSpec | None]:
    """The simulator for an id, by default the fastest that runs that very task, and Gymnasium's entry for it."""
    if sim is not None and sim not in SIMULATORS:
        raise CanterError(f"Unknown simulator '{sim}'. {suggestion(sim, SIMULATORS)}")
    prefix = name.partition("/")[0]
    if (suite := prefix if prefix == "pettingzoo" else sim or prefix) in _SUITES:
        require(SIMULATORS[suite][0], _EXTRAS.get(suite, suite), name)
        return sim or suite, None
    for pattern, (package, extra) in _PLUGINS.items():
        if name not in gymnasium.registry and re.match(pattern, name):
            require(package, extra, name)
            importlib.import_module(package)  # registers its ids
    spec, known = gymnasium.registry.get(name), list(gymnasium.registry)
    if sim == "envpool" or (spec is None and sim is None and installed("envpool")):
        require("envpool", "envpool", "--sim envpool")
        pooled = importlib.import_module("envpool").list_all_envs()
        if name in pooled:
            return "envpool", None
        spec, known = None, pooled if sim else known + pooled
    if spec is None:
        versions = [other for other in known if other.lower().rpartition("-v")[0] == name.lower()]
        hint = f"Add its version: {max(versions)}." if versions else suggestion(name, known)
        raise CanterError(f"Unknown env '{name}'. {hint or 'Give a registered id, or your own env as file.py:Name.'}")
    fastest = "mujoco" if _native_name(spec) else "ale" if name.startswith("ALE/") else "gymnasium"
    if sim in ("mujoco", "ale") and sim != fastest:
        raise CanterError(f"{name} cannot run with --sim {sim}. Leave it out.")
    return sim or fastest, spec


def pool(sim: str, name: str, kwargs: Mapping[str, Any]) -> Callable[[int, int], HostEnv]:
    """Makes a batch from its size and its threads."""
    return functools.partial(getattr(importlib.import_module("canter.envs.pools"), POOLS[sim]), name, kwargs)


def make_from_suite(suite: str, name: str, /, **kwargs: Any) -> Any:
    module, _, function = _SUITES[suite].partition(".")
    make = getattr(importlib.import_module(f"canter.envs.{module}"), function)
    return make(name.removeprefix(f"{suite}/"), **kwargs)
