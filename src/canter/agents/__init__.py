"""The algorithms, one a file."""

import dataclasses
import importlib
from typing import TYPE_CHECKING

from canter.core.errors import CanterError, suggestion

if TYPE_CHECKING:
    from canter.agents.base import Agent

ALGORITHMS = ("ppo", "appo", "impala", "a2c", "vpg", "acktr", "ppoc", "sac", "dqn", "efficientzero")
"""Each is a module, imported only when it is asked for, that holds a class of its name in any case."""


def agent_class(algo: str) -> "type[Agent]":
    if algo not in ALGORITHMS:
        raise CanterError(f"Unknown algorithm '{algo}'. {suggestion(algo, ALGORITHMS)}")
    module = importlib.import_module(f"canter.agents.{algo}")
    return next(value for name, value in vars(module).items() if name.lower() == algo and isinstance(value, type))


def setting_names(algo: str) -> set[str]:
    return {field.name for field in dataclasses.fields(agent_class(algo))}
