"""One run of a sweep: its name, its checks, and its job."""

import contextlib
import dataclasses
import hashlib
import json
import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from canter import request
from canter.agents import teams
from canter.agents.base import Agent
from canter.core.errors import CanterError
from canter.core.settings import merge
from canter.core.spaces import Spec
from canter.envs.batches import Resources
from canter.experiment import checkpoints, folder, runtime
from canter.experiment.config import Config
from canter.experiment.launch import Adoption, Options, launch
from canter.experiment.loading import build_agent
from canter.experiment.plan import make_plan
from canter.runners.placement import ONE_DEVICE


def run_name(point: Mapping[str, Any]) -> str:
    """Readable, yet one plain folder name whatever the values hold. The hash keeps look-alikes apart."""
    words = "_".join(f"{key.rpartition('.')[2]}-{value}" for key, value in point.items())
    digest = hashlib.sha256(json.dumps(point, sort_keys=True, default=str).encode()).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9_.+-]+', '-', words)[:80].strip('.-')}_{digest}"


@dataclasses.dataclass(frozen=True)
class Trial:
    file: Path
    """The sweep's, beside which the user's own code is looked for."""
    base: Mapping[str, Any]
    point: Mapping[str, Any]
    """The settings that set it apart."""
    path: Path
    pause_at: int | None = None
    """The env steps at which its job ends for now."""
    adoption: Adoption | None = None

    def wanted(self, **more: Any) -> request.Request:
        settings = request.beside(self.file, merge({}, self.base, self.point, more, {"out": str(self.path)}))
        return request.gather(settings.pop("env", None), settings, (), None)

    @property
    def prune_marker(self) -> Path:
        """A file asks the job to end, as that reaches any engine."""
        return self.path.with_name(f"{self.path.name}.pruned")

    def is_done(self) -> bool:
        """Whether the run has finished, just as it would be asked for now."""
        if not folder.is_run(self.path) or (status := folder.read_status(self.path))["status"] != "finished":
            return False
        with contextlib.suppress(CanterError):  # the job will meet the same error, and report it
            wanted = self.wanted()
            config = request.job(wanted, resume_if_exists=True).config
            record = checkpoints.Checkpoint.open(checkpoints.candidates(self.path, "latest")[0]).record
            with make_plan(
                dataclasses.replace(config, threads=1), request.source_of(wanted, config), ONE_DEVICE
            ) as plan:
                if status["reason"] == "callback":
                    ended = self.prune_marker.exists() or record["env_steps"] >= (self.pause_at or float("inf"))
                else:
                    ended = getattr(plan.config, status["reason"]) == record["config"][status["reason"]]
                return ended and not plan.changes(record)
        return False

    def train(self, cores: int, directory: str) -> bool:
        """The job, which may run on another machine. Returns whether its process could build another env."""
        with contextlib.suppress(FileNotFoundError):
            os.chdir(directory)
        runtime.configure_jax(cores)
        logging.getLogger("canter").setLevel(logging.ERROR if self.pause_at else logging.WARNING)

        def goes_on(row: Mapping[str, Any], _: Any) -> bool:
            return row["env_steps"] < (self.pause_at or float("inf")) and not self.prune_marker.exists()

        wanted = self.wanted(threads=self.base.get("threads") or cores)
        job = request.job(wanted, resume_if_exists=True)
        options = Options(callbacks=[goes_on], quiet=True, adoption=self.adoption)
        launch([job], source := request.source_of(wanted, job.config), options)
        jax.clear_caches()  # no later run can use this one's programs but through the cache on disk
        return source.repeatable


class Checker:
    """Finds the mistakes in many trials' settings, building each distinct env only once."""

    def __init__(self) -> None:
        self._specs: dict[str, tuple[Spec, int | None]] = {}
        self._checked: dict[str, tuple[Config, Agent]] = {}

    def __call__(self, trial: Trial) -> tuple[Config, Agent]:
        try:
            wanted = trial.wanted()
            if (key := repr((wanted.env, wanted.settings | {"seed": 0}))) not in self._checked:
                self._checked[key] = self._check(wanted)
        except CanterError as error:
            raise CanterError(f"{trial.file}, at {json.dumps(trial.point, default=str)}: {error}") from error
        return self._checked[key]

    def _check(self, wanted: request.Request) -> tuple[Config, Agent]:
        config = request.resolve(wanted)
        agent = build_agent(config.algo, config.agent)
        if (env := repr((wanted.env, config.env_kwargs, config.sim, config.self_play.enabled))) not in self._specs:
            source = request.source_of(wanted, config)
            with contextlib.closing(source.make(1, Resources(1))) as probe:
                self._specs[env] = probe.spec, source.num_envs
        spec, fixed = self._specs[env]
        return config, teams.resolve(agent, spec, fixed or config.num_envs or agent.default_envs)
