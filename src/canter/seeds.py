"""`--seeds N`: one program on a device simulator, and parallel processes on a host one."""

import dataclasses
import functools
import logging
from collections.abc import Mapping
from typing import Any

from canter import request
from canter.core.errors import CanterError
from canter.core.machine import usable_cores
from canter.experiment import folder, runtime
from canter.experiment.launch import Options, Run, launch
from canter.experiment.loading import load_policy
from canter.experiment.plan import make_plan
from canter.experiment.policy import TrainedPolicy
from canter.experiment.processes import run_all
from canter.experiment.progress import describe_return

MOST_SEEDS = 1024
log = logging.getLogger("canter")


def train_seeds(wanted: request.Request, count: int, resume_if_exists: bool, options: Options) -> list[Run]:
    """Seeds from the config's own on, each in a folder `seed-N` under `out`."""
    source = request.source_of(wanted, config := request.resolve(wanted))
    if options.placement.mesh:
        raise CanterError(
            "--seeds makes independent runs, while --devices and --coordinator spread one. Use one or the other."
        )
    if not source.repeatable:
        raise CanterError("--seeds needs an env for each seed. Pass an id, a class or a factory.")
    with make_plan(config, source, options.placement):  # a mistake is reported once, before any folder is made
        out = wanted.out or folder.new_folder(source.name, config.algo)
    if folder.is_run(out):
        raise CanterError(f"{out} already holds a single run. Choose another --out.")
    seeds = range(config.seed, config.seed + count)
    each = [
        dataclasses.replace(wanted, settings=wanted.settings | {"seed": seed}, out=out / f"seed-{seed}")
        for seed in seeds
    ]
    jobs = [request.job(one, resume_if_exists) for one in each]
    if source.on_device:
        return launch(jobs, source, options)

    parallel = min(count, usable_cores())
    options.say(f"Training {count} seeds of {source.name} with {config.algo}, {parallel} at a time, in {out}")
    threads = {"threads": config.threads or max(1, usable_cores() // parallel)}
    shared = {"force": options.force, "callbacks": options.callbacks, "quiet": True, "wandb": options.wandb}
    work = [
        functools.partial(
            _train_one, dataclasses.replace(one, settings=one.settings | threads), resume_if_exists, shared
        )
        for one in each
    ]
    runs, errors = {}, {}
    for index, (error, result) in run_all(work, parallel):
        if error:
            errors[index] = error
            log.warning("Seed %d failed.", seeds[index])
            continue
        path = out / f"seed-{seeds[index]}"
        policy = TrainedPolicy(
            load_policy(
                path,
                "latest",
                {name: (config.agent.get(name) or {}).get("custom") for name in ("network", "critic_network")},
            )[0]
        )
        runs[index] = Run(path, policy, folder.read_metrics(path), *result)
        score = describe_return(runs[index].metrics[-1]["episode_return"])
        options.say(f"Seed {seeds[index]} finished, {score}. The run is in {path}")
    if errors:
        raise errors[min(errors)]
    options.say(f"Next: canter eval {runs[0].path}")
    return [runs[index] for index in range(count)]


def _train_one(wanted: request.Request, resume_if_exists: bool, options: Mapping[str, Any]) -> tuple[str, bool]:
    runtime.configure_jax(wanted.settings["threads"])
    job = request.job(wanted, resume_if_exists)
    (run,) = launch([job], request.source_of(wanted, job.config), Options(**options))
    return run.reason, run.missed_return
