"""`canter check`: would this run?"""

import contextlib
from typing import Any

import jax
import numpy as np

from canter import request
from canter.core.settings import to_data
from canter.core.spaces import Space
from canter.core.stream import transitions
from canter.core.types import Step
from canter.envs import lint
from canter.experiment import runtime
from canter.experiment.plan import make_plan
from canter.runners.actor import Actor, draw_keys
from canter.runners.collector import Collector
from canter.runners.placement import ONE_DEVICE

_TRIAL_STEPS, _PATIENCE = 32, 2000


def _describe(space: Space) -> dict[str, str]:
    return {
        leaf.name: f"{'choice' if leaf.discrete else leaf.dtype} {list(leaf.counts if leaf.discrete else leaf.shape)}"
        for leaf in space.leaves
    }


def _try_out(collector: Collector, weights: Any, seed: int) -> tuple[float, list[str]]:
    """The env's steps a second, and what is amiss in how it behaves."""
    env, keys, warnings = collector.env, draw_keys(np.random.default_rng(0), _TRIAL_STEPS), []
    trials = []
    for _ in range(2):  # the first also compiles
        collector.seconds.clear()
        collector.reset(seed)
        trials.append(collector.collect(weights, keys).steps)
    if not all(jax.tree.leaves(jax.tree.map(np.array_equal, *(_seen(steps) for steps in trials)))):
        warnings.append(
            "The same seed and actions gave two different episodes, so runs will not repeat. "
            "Draw all randomness from the generator that the seed sets: in Gymnasium, self.np_random."
        )
    ended, taken = transitions(trials[1]).ended.any(), len(keys)
    while not (ended or env.spec.time_limit) and taken < _PATIENCE and sum(collector.seconds.values()) < 2:
        ended, taken = transitions(collector.collect(weights, keys, taken).steps).ended.any(), taken + len(keys)
    if not (ended or env.spec.time_limit):
        warnings.append(
            f"The env has no time limit, and no episode ended in {taken:,} steps. Without endings there is no return "
            "to report. Wrap it in gymnasium.wrappers.TimeLimit."
        )
    return taken * env.num_envs / env.spec.width / collector.seconds["simulate"], warnings


def _seen(steps: Step) -> Any:
    return jax.tree.map(lambda values: values[steps.active], (steps.obs, steps.reward))


def check(
    target: Any = None,
    /,
    algo: str | None = None,
    *,
    network: Any = None,
    set: request.Assignments = (),
    **settings: Any,
) -> dict[str, Any]:
    """Validates an env or a config file by building everything and taking a few steps. It writes nothing.

    Takes what `train` takes, and raises the error that `train` would. Returns the resolved config, the spaces, the
    simulator's speed, and `warnings` of mistakes that would not stop a run.
    """
    runtime.configure_jax()
    wanted = request.gather(target, {"algo": algo, **settings}, set, network)
    config = request.job(wanted, resume_if_exists=False).config
    with make_plan(config, request.source_of(wanted, config), ONE_DEVICE) as plan:
        policy = plan.learner.policy(plan.initial_state(inherit=True))
        collector = Collector(plan.env, Actor(policy, "sample"))
        speed, warnings = _try_out(collector, jax.device_put(jax.tree.leaves(policy)), config.seed)
        if plan.source.single:
            with contextlib.closing(plan.source.single()) as single:
                warnings += lint.mistakes(single)
        return {
            "config": to_data(plan.config),
            "observation": _describe(plan.env.spec.observation),
            "action": _describe(plan.env.spec.action),
            "time_limit": plan.env.spec.time_limit,
            "steps_per_second": speed,
            "warnings": warnings,
        }
