"""The defaults that follow from the task, where no preset has been tuned for it."""

import dataclasses
import math
from collections.abc import Collection
from typing import Any

from canter.agents.base import Agent
from canter.agents.on_policy import OnPolicy
from canter.agents.ppo import PPO
from canter.core.spaces import Spec
from canter.nets.encoder import is_pixels

SIZED_BY_ENVS = ("rollout", "minibatch_size", "sequence_length")
LONG_EPISODE = 500


def suited(agent: Agent, given: Collection[str], spec: Spec, num_envs: int) -> Agent:
    """`agent`, which is not yet resolved, with the task's defaults for the settings that were not `given`."""
    if not isinstance(agent, OnPolicy) or spec.agents:
        return agent
    resolved, defaults = agent.resolve(spec, num_envs), {}
    if any(is_pixels(leaf, agent.network) for leaf in resolved.actor_leaves(spec)):
        defaults = _for_images(resolved, spec)
    elif type(agent) is PPO and spec.codec.continuous and (spec.time_limit or 0) >= LONG_EPISODE:
        defaults = _for_long_episodes(spec, num_envs, is_sized=any(name in given for name in SIZED_BY_ENVS))
    return dataclasses.replace(agent, **{name: value for name, value in defaults.items() if name not in given})


def _for_images(agent: OnPolicy, spec: Spec) -> dict[str, Any]:
    """Nearly all of an update's time goes to the convolutions, so they are run as seldom as the settings allow."""
    own = [getattr(agent, field.name) for field in dataclasses.fields(agent) if field.name.startswith("critic_")]
    is_apart = (
        agent.joint_optimizer
        or agent.actor_value_coef is not None
        or agent.critic_leaves(spec) != agent.actor_leaves(spec)
        or any(value not in (None, "all", "policy") for value in own)
    )
    return {"shared": not is_apart, "recompute_advantages": False}


def _for_long_episodes(spec: Spec, num_envs: int, is_sized: bool) -> dict[str, Any]:
    """Envs that run to their time limit stay in step, so short rollouts spend update after update on one part of an
    episode and forget the rest. Holding a pose also rewards a std too small to explore with."""
    defaults = {"entropy_coef": round(0.01 / math.sqrt(spec.codec.continuous), 5), "bounds_coef": 0.01}
    if is_sized or not 16 < num_envs <= 256:
        return defaults
    return defaults | {"rollout": min(128, 8192 // num_envs // 16 * 16)}
