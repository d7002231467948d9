"""The algorithms, one a file."""

import dataclasses
import importlib
from typing import TYPE_CHECKING

from canter.core.errors import CanterError, suggestion

if TYPE_CHECKING:
    from canter.agents.base import Agent

ALGORITHMS = ("ppo", "appo", "impala", "a2c", "vpg", "acktr", "ppoc", "sac", "dqn")
"""Each is a module, imported only when it is asked for, that holds a class of its name in capitals."""


def agent_class(algo: str) -> "type[Agent]":
    if algo not in ALGORITHMS:
        raise CanterError(f"Unknown algorithm '{algo}'. {suggestion(algo, ALGORITHMS)}")
    return getattr(importlib.import_module(f"canter.agents.{algo}"), algo.upper())


def setting_names(algo: str) -> set[str]:
    return {field.name for field in dataclasses.fields(agent_class(algo))}
