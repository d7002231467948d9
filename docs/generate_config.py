"""Writes config.md from the settings' own types and docstrings: python docs/generate_config.py"""

import dataclasses
import json
import typing
from pathlib import Path
from typing import Any

from canter.agents.base import Agent
from canter.agents.dqn import DQN
from canter.agents.off_policy import OffPolicy
from canter.agents.ppo import PPO
from canter.agents.sac import SAC
from canter.core.documentation import field_docs
from canter.core.settings import to_data
from canter.experiment.config import Config, Evaluation, Saving
from canter.nets.settings import Network

INTRODUCTION = """# Config reference

Any key goes in a YAML file, in `--set KEY=VALUE`, or in a keyword of `canter.train`. From weakest to strongest,
settings come from the defaults below, the preset, the run given with `init_from`, the file, flags, and `--set`. `null`
turns an optional setting off. `docs/generate_config.py` writes this page.
"""


def names(kind: type) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


def table(title: str, prefix: str, owners: dict[str, Any], leave_out: type | None = None) -> str:
    """The keys that all `owners` have, with each one's default."""
    kind = type(next(iter(owners.values())))
    docs, hints = field_docs(kind), typing.get_type_hints(kind)
    lines = [f"## {title}", "", "| Key | Default | Meaning |", "| --- | --- | --- |"]
    for name in names(kind):
        if (leave_out and name in names(leave_out)) or not all(hasattr(owner, name) for owner in owners.values()):
            continue
        values = {label: getattr(owner, name) for label, owner in owners.items()}
        shown = {label: f"`{json.dumps(to_data(value))}`".replace('"', "") for label, value in values.items()}
        default = "; ".join(f"{label} {text}" for label, text in shown.items())
        if any(map(dataclasses.is_dataclass, values.values())):
            default = "see below"
        elif len(set(shown.values())) == 1:
            default = shown.popitem()[1]
        choices = typing.get_args(hints[name]) if typing.get_origin(hints[name]) is typing.Literal else ()
        meaning = docs[name] + (" One of " + ", ".join(f"`{choice}`" for choice in choices) + "." if choices else "")
        lines.append(f"| `{prefix}{name}` | {default} | {meaning} |")
    return "\n".join(lines) + "\n"


def reference() -> str:
    ppo, sac, dqn = PPO(), SAC(), DQN()
    networks: dict[str, Network] = {
        "ppo": ppo.network,
        "sac": sac.network,
        "sac critic": sac.critic_network,
        "dqn": dqn.network,
    }
    sections = [
        table("The run", "", {"": Config()}),
        table("Evaluation", "evaluation.", {"": Evaluation()}),
        table("Checkpoints", "checkpoint.", {"": Saving()}),
        table("Every algorithm", "agent.", {"ppo": ppo, "sac": sac, "dqn": dqn}),
        table("PPO", "agent.", {"": ppo}, Agent),
        table("SAC and DQN", "agent.", {"sac": sac, "dqn": dqn}, Agent),
        table("SAC", "agent.", {"": sac}, OffPolicy),
        table("DQN", "agent.", {"": dqn}, OffPolicy),
        table("Networks: `agent.network` and `agent.critic_network`", "", networks),
    ]
    return "\n".join([INTRODUCTION, *sections])


if __name__ == "__main__":
    Path(__file__).with_name("config.md").write_text(reference(), encoding="utf-8")
