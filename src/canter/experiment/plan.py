"""Checks a config against its env, and makes every open choice, before anything is written."""

import contextlib
import dataclasses
import importlib.metadata
import platform
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from canter.agents import defaults, teams
from canter.agents.base import Agent
from canter.core.agent import State
from canter.core.errors import CanterError
from canter.core.machine import usable_cores, usable_memory
from canter.core.references import reference_to
from canter.core.settings import flatten, merge, to_data
from canter.core.spaces import Spec
from canter.core.trees import from_named
from canter.core.types import HostEnv
from canter.envs.batches import Resources
from canter.envs.fingerprint import code_fingerprint
from canter.envs.groups import EnvGroups
from canter.envs.source import EnvSource
from canter.experiment import checkpoints
from canter.experiment.config import FREE_KEYS, Config
from canter.experiment.evaluation import require_same_spaces
from canter.experiment.loading import NETWORKS, build_agent
from canter.runners.base import Stream, random_stream
from canter.runners.placement import Placement

_PACKAGES = ("canter", "jax", "equinox", "optax", "numpy", "gymnasium", "mujoco")
_PROBE_ABOVE = 256


@dataclasses.dataclass(frozen=True)
class Plan:
    config: Config
    """With every choice made; only `threads` stays open, as the next machine may differ."""
    source: EnvSource
    env: HostEnv
    agent: Agent
    fingerprint: dict[str, str]
    free_keys: tuple[str, ...] = ()
    """Further settings that this run may change on resuming."""

    @property
    def resources(self) -> Resources:
        return Resources(self.config.threads or usable_cores(), self.config.env_timeout)

    @property
    def learner(self) -> Agent | teams.Teams:
        return teams.learner_for(self.agent, self.env.spec)

    def initial_state(self, inherit: bool) -> State:
        config, agent = self.config, self.learner
        slots = (config.num_envs or 0) * self.env.spec.width
        state = agent.init(self.env.spec, slots, random_stream(config.seed, Stream.WEIGHTS))
        if not (inherit and config.init_from):
            return state

        def read(parent: checkpoints.Checkpoint) -> Any:
            require_same_spaces(Spec.from_data(parent.record["spec"]), self.env.spec)
            return from_named(state.learner, parent.arrays("learner"), only=agent.inherited)

        learner = checkpoints.first_intact(checkpoints.candidates(Path(config.init_from), "latest"), read)
        return state._replace(learner=agent.fine_tune(learner, config.init_std))

    def changes(self, record: Mapping[str, Any]) -> list[str]:
        """How this plan differs from the one that saved a checkpoint."""
        was, now = flatten(record["config"]), flatten(to_data(self.config))
        # A key that the saved config lacks is either the env's, or newer than the run.
        keys = [
            key for key in {**was, **now} if key in was or key.startswith(("env_kwargs.", "agent.optimizer_kwargs."))
        ]
        fixed = [
            key for key in keys if not (key.endswith(".custom") and was.get(key) and now.get(key)) and not _is_free(key)
        ]
        changes = [
            f"{key} was {was.get(key)!r} and is now {now.get(key)!r}"
            for key in fixed
            if was.get(key) != now.get(key) and key not in self.free_keys
        ]
        edited = {name for name, _ in record["fingerprint"].items() ^ self.fingerprint.items()}
        return changes + [f"{name} has changed" for name in sorted(edited)]


def _is_free(key: str) -> bool:
    return key in FREE_KEYS or f"{key.partition('.')[0]}." in FREE_KEYS


@contextlib.contextmanager
def make_plan(config: Config, source: EnvSource, placement: Placement) -> Iterator[Plan]:
    """The plan owns an open env."""
    agent = build_agent(config.algo, config.agent)
    fixed = source.num_envs and source.num_envs * placement.processes
    if fixed and config.num_envs not in (None, fixed):
        raise CanterError(
            f"The env passed holds {fixed} envs, so num_envs cannot be {config.num_envs}. "
            "Leave it out, or pass a class or factory of single envs."
        )
    if config.init_std and not config.init_from:
        raise CanterError(
            "init_std resets the std of a run given with init_from. For a new run, set agent.initial_std."
        )
    num_envs, steps = fixed or config.num_envs or agent.default_envs, config.steps or agent.default_steps
    if num_envs % placement.size:
        raise CanterError(f"num_envs is {num_envs}, and must be a multiple of the {placement.size} devices.")
    groups = 1 if source.on_device else config.env_groups
    if groups > 1 and (source.num_envs or num_envs % (groups * placement.processes)):
        raise CanterError(
            f"env_groups is {groups}, so num_envs ({num_envs}) must be a multiple of it, and the env must not fix its "
            "own count."
        )
    resources = Resources(max(1, (config.threads or usable_cores()) // groups), config.env_timeout, steps // groups)
    if num_envs > _PROBE_ABOVE and not source.num_envs:  # sizes that cannot fit are refused before the envs are built
        with contextlib.closing(source.make(1, Resources(1))) as probe:
            _check_memory(teams.resolve(agent, probe.spec, num_envs), probe.spec, num_envs)
    with contextlib.ExitStack() as stack:
        size = num_envs // placement.processes // groups
        batches = [stack.enter_context(contextlib.closing(source.make(size, resources))) for _ in range(groups)]
        env = EnvGroups(batches) if groups > 1 else batches[0]
        if batches[0].has_opponent and (groups > 1 or placement.mesh):
            raise CanterError("Self-play runs on one device, with one group of envs. Leave out devices and env_groups.")
        if config.preset is None:
            agent = defaults.suited(agent, config.agent, env.spec, num_envs)
        agent = teams.resolve(agent, env.spec, num_envs)
        _check_memory(agent, env.spec, num_envs)
        steps = config.budget(num_envs * agent.horizon, steps)
        customs = {
            name: network.custom for name in NETWORKS if (network := getattr(agent, name, None)) and network.custom
        }
        settings = merge(to_data(agent), {f"{name}.custom": reference_to(custom) for name, custom in customs.items()})
        config = dataclasses.replace(
            config,
            env=source.reference,
            sim=source.sim,
            num_envs=num_envs,
            steps=steps,
            iterations=None,
            log_every=config.log_every or max(min(steps // 100, 8192), min(steps // 5000, 200_000), 1),
            overlap=config.overlap and not (config.debug or source.on_device or placement.processes > 1),
            agent=settings,
            self_play=dataclasses.replace(config.self_play, enabled=env.has_opponent),
            versions=config.versions
            or {"python": platform.python_version(), **{name: importlib.metadata.version(name) for name in _PACKAGES}},
        )
        yield Plan(config, source, env, agent, {**source.fingerprint, **code_fingerprint(customs.values())})


def _check_memory(agent: Agent, spec: Spec, num_envs: int) -> None:
    needs = agent.memory_needs(spec, num_envs * spec.width)
    device = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    total, available = sum(needs.values()), device or usable_memory()
    if total > 0.85 * available:
        largest = max(needs, key=needs.__getitem__)
        raise CanterError(
            f"This run needs {total / 1e9:,.1f} GB, and the {'accelerator' if device else 'machine'} has "
            f"{available / 1e9:,.1f} GB in all. "
            f"Most of it is {largest}. Make that at least {np.ceil(total / (0.7 * available) * 10) / 10:,g} times "
            "smaller."
        )
