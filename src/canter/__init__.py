"""Canter trains reinforcement-learning policies.

Names are imported when first used, so that the command starts quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.4.0"
__all__ = [
    "CanterError",
    "JaxEnv",
    "MujocoTask",
    "Run",
    "TrainedPolicy",
    "check",
    "convert",
    "export",
    "load",
    "play",
    "report",
    "resume",
    "rl_games",
    "sweep",
    "train",
]  # `eval` and `list` would hide builtins

if TYPE_CHECKING:
    from canter.api import evaluate as eval  # noqa: F401
    from canter.api import load, resume, train
    from canter.catalog import catalog as list  # noqa: F401
    from canter.core.errors import CanterError
    from canter.envs.jax_env import JaxEnv
    from canter.envs.mujoco.task import MujocoTask
    from canter.experiment.launch import Run
    from canter.experiment.policy import TrainedPolicy
    from canter.inspection import check
    from canter.outputs.export import export
    from canter.outputs.play import play
    from canter.outputs.report import report
    from canter.rlgames.commands import convert, rl_games
    from canter.sweeps.command import sweep

_HOMES = {
    "CanterError": "core.errors.CanterError",
    "JaxEnv": "envs.jax_env.JaxEnv",
    "MujocoTask": "envs.mujoco.task.MujocoTask",
    "Run": "experiment.launch.Run",
    "TrainedPolicy": "experiment.policy.TrainedPolicy",
    "check": "inspection.check",
    "convert": "rlgames.commands.convert",
    "eval": "api.evaluate",
    "export": "outputs.export.export",
    "list": "catalog.catalog",
    "load": "api.load",
    "play": "outputs.play.play",
    "report": "outputs.report.report",
    "resume": "api.resume",
    "rl_games": "rlgames.commands.rl_games",
    "sweep": "sweeps.command.sweep",
    "train": "api.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'canter' has no attribute '{name}'")
    module, _, attribute = _HOMES[name].rpartition(".")
    return getattr(importlib.import_module(f"canter.{module}"), attribute)


def __dir__() -> Any:
    return [*_HOMES, "__version__"]
