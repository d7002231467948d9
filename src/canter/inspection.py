"""`canter check`: would this run?"""

from typing import Any

import jax
import numpy as np

from canter import request
from canter.core.settings import to_data
from canter.core.spaces import Space
from canter.experiment import runtime
from canter.experiment.plan import make_plan
from canter.runners.actor import Actor, draw_keys
from canter.runners.collector import Collector
from canter.runners.placement import ONE_DEVICE

_TRIAL_STEPS = 32


def _describe(space: Space) -> dict[str, str]:
    return {
        leaf.name: f"{'choice' if leaf.discrete else leaf.dtype} {list(leaf.counts if leaf.discrete else leaf.shape)}"
        for leaf in space.leaves
    }


def check(
    env: Any, algo: str | None = None, *, network: Any = None, set: request.Assignments = (), **settings: Any
) -> dict[str, Any]:
    """Validates an env or a config file by building everything and taking a few steps. It writes nothing.

    Takes what `train` takes, and raises the error that `train` would. Returns the resolved config, the spaces and
    the simulator's speed.
    """
    runtime.configure_jax()
    wanted = request.gather(env, {"algo": algo, **settings}, set, network)
    config = request.job(wanted, resume_if_exists=False).config
    with make_plan(config, request.source_of(wanted, config), ONE_DEVICE) as plan:
        policy = plan.agent.policy(plan.initial_state(inherit=True))
        collector, weights = Collector(plan.env, Actor(policy, "sample")), jax.tree.leaves(policy)
        keys = draw_keys(np.random.default_rng(0), _TRIAL_STEPS)
        collector.reset(config.seed)
        collector.collect(weights, keys[:1])  # compiles
        collector.seconds.clear()
        collector.collect(weights, keys)
        return {
            "config": to_data(plan.config),
            "observation": _describe(plan.env.spec.observation),
            "action": _describe(plan.env.spec.action),
            "time_limit": plan.env.spec.time_limit,
            "steps_per_second": len(keys) * plan.env.num_envs / collector.seconds["simulate"],
        }
