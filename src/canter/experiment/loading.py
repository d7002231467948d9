"""Builds agents from settings, and reads policies from checkpoints."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import equinox as eqx
import numpy as np

from canter.agents import ALGORITHMS, agent_class, setting_names
from canter.agents.base import Agent
from canter.agents.teams import learner_for
from canter.core.agent import Policy
from canter.core.errors import CanterError
from canter.core.references import load_installed_class, load_reference
from canter.core.settings import PYTHON_OBJECT, build, flatten, merge
from canter.core.spaces import Spec
from canter.core.trees import from_named
from canter.experiment import checkpoints
from canter.experiment.checkpoints import Checkpoint

NETWORKS = ("network", "critic_network")


def build_agent(algo: str, settings: Mapping[str, Any]) -> Agent:
    """An agent from settings that the user gave, so any reference to their network is followed."""
    for name in NETWORKS:
        if isinstance(custom := flatten(settings).get(f"{name}.custom"), str) and custom.lower() != "none":
            settings = merge(settings, {f"{name}.custom": load_reference(custom)})
    kind = agent_class(algo)
    for key in settings.keys() - setting_names(algo):
        if others := [other for other in ALGORITHMS if key in setting_names(other)]:
            raise CanterError(
                f"agent.{key} is not a setting of {algo}, which this run uses. Remove it, or use --algo {others[0]}."
            )
    return build(kind, settings, "agent.")


def stored_agent(settings: Mapping[str, Any], network: Any) -> dict[str, Any]:
    """The agent's settings from a run folder, with nothing left in them that could run the folder's code."""
    safe = merge({}, settings)  # dotted keys are nested first, so that none hides a reference
    for name in NETWORKS:
        if isinstance(stored := safe.get(name), Mapping) and (custom := stored.get("custom")) is not None:
            given = network.get(name) if isinstance(network, Mapping) else network
            if (replacement := given or load_installed_class(str(custom), (eqx.Module,))) is None:
                named = "file.py:Name" if custom == PYTHON_OBJECT else custom
                raise CanterError(
                    f"This run's {name} is code, which a run folder is not trusted to load. "
                    f"If it is yours, pass it again: --network {named}"
                )
            safe[name] = {**stored, "custom": replacement}
    return safe


def read_policy(checkpoint: Checkpoint, network: Any) -> Policy:
    config = checkpoint.record["config"]
    agent = build_agent(config["algo"], stored_agent(config["agent"], network))
    arrays, spec = checkpoint.arrays("policy"), Spec.from_data(checkpoint.record["spec"])
    return from_named(learner_for(agent, spec).init_policy(spec, np.random.default_rng(0)), arrays)


def load_policy(path: Path, which: str | int, network: Any) -> tuple[Policy, Checkpoint]:
    return checkpoints.first_intact(
        checkpoints.candidates(path, which), lambda checkpoint: (read_policy(checkpoint, network), checkpoint)
    )
