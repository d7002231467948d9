"""The algorithms, one a file."""

import dataclasses
import importlib.metadata
from typing import TYPE_CHECKING

from canter.core.errors import CanterError, suggestion

if TYPE_CHECKING:
    from canter.agents.base import Agent

ALGORITHMS = ("ppo", "appo", "impala", "a2c", "vpg", "acktr", "ppoc", "sac", "dqn", "efficientzero")
"""Each is a module, imported only when it is asked for, that holds a class of its name in any case."""

_REGISTERED: "dict[str, type[Agent]]" = {}


def register(name: str, kind: "type[Agent]") -> None:
    """Makes your own algorithm known to this process. A package does so with a `canter.algorithms` entry point."""
    if name.lower() in ALGORITHMS:
        raise CanterError(f"'{name}' is one of Canter's own algorithms. Choose another name.")
    _REGISTERED[name.lower()] = kind


def agent_class(algo: str) -> "type[Agent]":
    if algo not in ALGORITHMS:
        for plugin in importlib.metadata.entry_points(group="canter.algorithms", name=algo):
            return plugin.load()
        if algo not in _REGISTERED:
            raise CanterError(f"Unknown algorithm '{algo}'. {suggestion(algo, [*ALGORITHMS, *_REGISTERED])}")
        return _REGISTERED[algo]
    module = importlib.import_module(f"canter.agents.{algo}")
    return next(value for name, value in vars(module).items() if name.lower() == algo and isinstance(value, type))


def setting_names(algo: str) -> set[str]:
    return {field.name for field in dataclasses.fields(agent_class(algo))}
