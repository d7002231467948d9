"""`canter check`: would this run?"""

import contextlib
from typing import Any

import numpy as np

from canter import request
from canter.core.settings import to_data
from canter.core.spaces import Space
from canter.experiment import folder, runtime
from canter.experiment.plan import make_plan
from canter.runners.actor import draw_keys
from canter.runners.host import HostRunner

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
    if wanted.out is not None:
        folder.require_unused(wanted.out)
    with make_plan(*request.resolve(wanted)) as plan:
        state = plan.initial_state(inherit=True)
        with contextlib.closing(HostRunner(plan.env, plan.agent, state, plan.config.seed, overlap=False)) as runner:
            runner.restart_episodes()
            keys, collector = draw_keys(np.random.default_rng(0), _TRIAL_STEPS), runner.collector
            collector.collect(runner.weights, keys)
        return {
            "config": to_data(plan.config),
            "observation": _describe(plan.env.spec.observation),
            "action": _describe(plan.env.spec.action),
            "time_limit": plan.env.spec.time_limit,
            "steps_per_second": len(keys) * plan.env.num_envs / collector.seconds["simulate"],
        }
