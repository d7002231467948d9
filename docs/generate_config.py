"""Writes config.md from the settings' own types and docstrings: python docs/generate_config.py"""

import dataclasses
import json
import typing
from pathlib import Path
from typing import Any

from canter.agents import ALGORITHMS, agent_class
from canter.agents.base import Agent, WithCritic
from canter.agents.off_policy import OffPolicy
from canter.agents.on_policy import OnPolicy
from canter.core.documentation import field_docs
from canter.core.settings import to_data
from canter.experiment.config import Config, Evaluation, Saving
from canter.runners.self_play import SelfPlay
from canter.sweeps.settings import JobResources, Population, Search, Sweep

INTRODUCTION = """# Config reference

Any key goes in a YAML file, in `--set KEY=VALUE`, or in a keyword of `canter.train`. From weakest to strongest,
settings come from the defaults below, the preset, the run given with `init_from`, the file, flags, and `--set`. `null`
turns an optional setting off. `docs/generate_config.py` writes this page.
"""


def names(kind: type) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


def table(title: str, prefix: str, owners: dict[str, Any], *leave_out: type) -> str:
    """The keys that all `owners` have, with each one's default."""
    kind = type(next(iter(owners.values())))
    docs, hints = field_docs(kind), typing.get_type_hints(kind)
    lines = [f"## {title}", "", "| Key | Default | Meaning |", "| --- | --- | --- |"]
    for name in names(kind):
        if any(name in names(other) for other in leave_out) or not all(
            hasattr(owner, name) for owner in owners.values()
        ):
            continue
        values = {label: getattr(owner, name) for label, owner in owners.items()}
        groups: dict[str, list[str]] = {}
        for label, value in values.items():
            groups.setdefault(f"`{json.dumps(to_data(value))}`".replace('"', ""), []).append(label)
        (usual, _), *others = sorted(groups.items(), key=lambda group: -len(group[1]))
        default = "; ".join([usual, *(f"{', '.join(labels)}: {text}" for text, labels in others)])
        if any(map(dataclasses.is_dataclass, values.values())):
            default = "see below"
        choices = typing.get_args(hints[name]) if typing.get_origin(hints[name]) is typing.Literal else ()
        meaning = docs[name] + (" One of " + ", ".join(f"`{choice}`" for choice in choices) + "." if choices else "")
        lines.append(f"| `{prefix}{name}` | {default} | {meaning} |")
    return "\n".join(lines) + "\n"


def reference() -> str:
    agents = {algo: agent_class(algo)() for algo in ALGORITHMS}
    on_policy = {algo: agent for algo, agent in agents.items() if isinstance(agent, OnPolicy)}
    off_policy = {algo: agent for algo, agent in agents.items() if isinstance(agent, OffPolicy)}
    networks = {algo: agent.network for algo, agent in agents.items()} | {"sac's critics": agents["sac"].critic_network}
    sections = [
        table("The run", "", {"": Config()}),
        table("Evaluation", "evaluation.", {"": Evaluation()}),
        table("Checkpoints", "checkpoint.", {"": Saving()}),
        table("Self-play", "self_play.", {"": SelfPlay()}),
        table("Every algorithm", "agent.", agents),
        table("The policy-gradient methods and SAC", "agent.", on_policy | {"sac": agents["sac"]}, Agent),
        table("The policy-gradient methods", "agent.", on_policy, WithCritic),
        table("PPO, APPO and PPOC", "agent.", {"": agents["ppo"]}, OnPolicy),
        table("APPO and IMPALA", "agent.", {"": agents["impala"]}, OnPolicy),
        table("PPOC", "agent.", {"": agents["ppoc"]}, agent_class("ppo")),
        table("SAC, DQN and EfficientZero", "agent.", off_policy, Agent),
        table("SAC", "agent.", {"": agents["sac"]}, OffPolicy, WithCritic),
        table("DQN", "agent.", {"": agents["dqn"]}, OffPolicy),
        table("EfficientZero", "agent.", {"": agents["efficientzero"]}, OffPolicy),
        table("Networks: `agent.network` and `agent.critic_network`", "", networks),
        table("A sweep file", "", {"": Sweep()}),
        table("A sweep's search", "search.", {"": Search()}),
        table("A sweep's population", "population.", {"": Population()}),
        table("A sweep's jobs", "resources.", {"": JobResources()}),
    ]
    return "\n".join([INTRODUCTION, *sections])


if __name__ == "__main__":
    Path(__file__).with_name("config.md").write_text(reference(), encoding="utf-8")
