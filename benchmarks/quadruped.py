"""Trains the example quadruped, and measures how far its velocity is from its commands, pushes and all."""

import tempfile

import numpy as np
from common import HERE, machine, record

import canter
from canter.envs.batches import Resources
from canter.envs.lookup import find_env

EXAMPLES = HERE.parent / "examples"

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        run = canter.train(EXAMPLES / "quadruped.yaml", seed=1, out=folder, max_seconds=15 * 60, quiet=True)
    env = find_env(f"{EXAMPLES}/quadruped.py:Quadruped", {}, None).make(64, Resources(2))
    step, errors, falls = env.reset(0), [], 0
    for _ in range(env.spec.time_limit):
        step = env.step({"obs": run.policy.predict(step.obs)[0]})
        errors.append(step.info["speed_error"][~step.first])
        falls += int(step.terminated.sum())
    last = run.metrics[-1]
    figures = {"speed_error": round(float(np.concatenate(errors).mean()), 3), "robots": env.num_envs, "falls": falls}
    record(
        "quadruped",
        {"seed": 1, "env_steps": last["env_steps"], "seconds": round(last["seconds"]), **figures, **machine()},
        ("seed",),
    )
