"""From what a user asks for, in files, keywords and presets, to one config and its env."""

import dataclasses
import inspect
import json
import logging
import os
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from canter import presets
from canter.agents import ALGORITHMS, agent_class, setting_names
from canter.agents.defaults import SIZED_BY_ENVS
from canter.core.errors import CanterError
from canter.core.settings import PYTHON_OBJECT, build, convert, flatten, merge
from canter.envs.lookup import find_env, stored_env
from canter.envs.source import EnvSource
from canter.experiment import checkpoints, files, folder
from canter.experiment.config import Config
from canter.experiment.launch import Job
from canter.experiment.loading import stored_agent
from canter.rlgames import translation as rlgames

Assignments = Mapping[str, Any] | Sequence[str]

log = logging.getLogger("canter")

_LIMITS = ("stop_at_return", "enough_return", "max_seconds")


@dataclasses.dataclass(frozen=True)
class Request:
    env: Any
    settings: dict[str, Any]
    """Only what the user gave."""
    network: Any
    out: Path | None


def parse_assignments(assignments: Assignments) -> dict[str, Any]:
    if isinstance(assignments, Mapping):
        return dict(assignments)
    parsed = {}
    for assignment in [assignments] if isinstance(assignments, str) else assignments:
        key, equals, value = assignment.partition("=")
        if not (equals and key.strip()):
            raise CanterError(f"--set takes KEY=VALUE, such as agent.gamma=0.995, not '{assignment}'.")
        parsed[key.strip()] = files.parse_yaml(value, f"The value of {key}")
    return parsed


def _given(keywords: Mapping[str, Any], assignments: Assignments) -> dict[str, Any]:
    return merge(
        {}, {key: value for key, value in keywords.items() if value is not None}, parse_assignments(assignments)
    )


def gather(env: Any, keywords: Mapping[str, Any], assignments: Assignments, network: Any) -> Request:
    """Keywords win over a config file, and `assignments` over both."""
    from_file: dict[str, Any] = {}
    if env is None:
        env, keywords = keywords.get("env"), {**keywords, "env": None}
    if isinstance(env, os.PathLike) or (isinstance(env, str) and ":" not in env[2:] and _names_config(env)):
        from_file = merge({}, files.read_yaml(path := Path(env).expanduser()))
        if "params" in from_file:
            translation = rlgames.translate(from_file, path, _given(keywords, assignments))
            translation.require_env()
            log.warning(translation.remarks())
            from_file = translation.settings
        if from_file.pop("versions", None):  # a run's own config is complete, and today's preset must not add to it
            from_file["preset"] = None
        from_file = beside(path, from_file)
        env = from_file.pop("env", None)
    settings = merge(from_file, _given(keywords, assignments), {"agent.network.custom": network} if network else {})
    env, out = settings.pop("env", env), convert(str | None, settings.pop("out", None), "out")
    for key in settings.keys() - {field.name for field in dataclasses.fields(Config)}:
        if any(key in setting_names(algo) for algo in ALGORITHMS):
            raise CanterError(f"Unknown key '{key}'. Did you mean 'agent.{key}'?")
    build(Config, settings)
    if env is None or (isinstance(env, str) and env in ("", PYTHON_OBJECT)):
        raise CanterError("The config names no env. Add a line such as `env: Hopper-v5` or `env: file.py:Name`.")
    return Request(env, settings, network, Path(out).expanduser() if out else None)


def _names_config(text: str) -> bool:
    if text.endswith(".py"):
        raise CanterError(f"Say which class or factory of {text} to use, as {text}:Name.")
    return text.lower().endswith((".yaml", ".yml", ".json"))


def beside(config: Path, settings: Mapping[str, Any]) -> dict[str, Any]:
    """A `file.py:Name` in a config starts from the config's folder."""
    references = {key: flatten(settings).get(key) for key in ("env", "agent.network.custom")}
    found = {
        key: str(config.parent / text)
        for key, text in references.items()
        if isinstance(text, str) and ".py:" in text and (config.parent / text.rpartition(":")[0]).is_file()
    }
    return merge(settings, found)


def job(request: Request, resume_if_exists: bool) -> Job:
    """A new run, or the one in `out` going on."""
    if request.out and resume_if_exists and folder.is_run(request.out):
        return Job(resolve(request, files.read_yaml(request.out / folder.CONFIG)), request.out, True)
    if request.out:
        folder.require_unused(request.out)
    return Job(resolve(request), request.out, False)


def source_of(request: Request, config: Config) -> EnvSource:
    return find_env(request.env, config.env_kwargs, config.sim, config.self_play.enabled)


def resolve(request: Request, recorded: Mapping[str, Any] | None = None) -> Config:
    """The user's settings over a parent run's, and those over the preset. A `recorded` run keeps its own choices."""
    settings, parent = dict(request.settings), {}
    if recorded is not None:
        settings = {key: recorded.get(key) for key in ("sim", "num_envs", "versions")} | settings
    if settings.get("init_from"):
        path = Path(convert(str, settings["init_from"], "init_from")).expanduser()
        if recorded is not None and request.out and checkpoints.listing(request.out, checkpoints.LATEST):
            path, settings["init_from"] = request.out, recorded.get("init_from")  # the parent may be gone by now
            parent = _parent_settings(path, request)[1]
        else:
            checkpoint, parent = _parent_settings(path, request)
            settings["init_from"] = str(checkpoint.absolute())
    if (algo := settings.get("algo", parent.get("algo"))) is not None:
        agent_class(algo := convert(str, algo, "algo").lower())
        settings["algo"] = algo
    name = convert(str | None, settings.get("preset"), "preset")
    task = request.env if isinstance(request.env, str) else ""
    has_kwargs = bool(settings.get("env_kwargs"))
    preset = {} if "preset" in settings and name is None else presets.choose(task, algo, name, has_kwargs)
    if recorded and flatten(recorded).get("versions.canter") != version("canter"):
        # Presets and defaults are tuned anew for each release, and a run keeps those that it began with.
        preset = {key: value for key, value in recorded.items() if key not in _LIMITS}
    if parent:  # its weights need its own settings, even those that it is too old to name
        preset = preset | {"agent": {k: v for k, v in preset.get("agent", {}).items() if k in SIZED_BY_ENVS}}
    return build(Config, merge(_yielding_to(settings, merge({}, preset, parent)), settings))


def _yielding_to(settings: Mapping[str, Any], inherited: dict[str, Any]) -> dict[str, Any]:
    """`inherited` without what only makes sense beside a value that the user's `settings` replace."""
    own, agent = settings.get("agent") or {}, inherited.get("agent", {})
    if settings.get("iterations"):
        inherited.pop("steps", None)
    for key in own:  # a value that the user sets does not drift to the preset's last one
        agent.pop(f"final_{key}", None)
    if own.get("schedule") == "linear" and agent.get("schedule") != "linear":  # learning would stop early
        inherited.pop("schedule_steps", None)
    if "optimizer" in own and own["optimizer"] != agent.get("optimizer"):
        agent.pop("optimizer_kwargs", None)
    return inherited


def _parent_settings(path: Path, request: Request) -> tuple[Path, dict[str, Any]]:
    def read(checkpoint: checkpoints.Checkpoint) -> tuple[Path, dict[str, Any]]:
        checkpoint.arrays("learner")
        return checkpoint.path, checkpoint.record["config"]

    checkpoint, config = checkpoints.first_intact(checkpoints.candidates(path, "latest"), read)
    if str(request.settings.get("algo", config["algo"])).lower() != config["algo"]:
        raise CanterError(
            f"{path} was trained with {config['algo']}, so its weights cannot start {request.settings['algo']}."
        )
    agent = {
        key: value for key, value in config["agent"].items() if key not in SIZED_BY_ENVS and value != PYTHON_OBJECT
    }
    network = request.network or flatten(request.settings).get("agent.network.custom")
    kept = {"algo": config["algo"], "schedule_steps": config.get("schedule_steps")}
    return checkpoint, kept | {"agent": stored_agent(agent, network)}


def stored_kwargs(kwargs: Mapping[str, Any], env: Any) -> dict[str, Any]:
    """A run's `env_kwargs`, unless the `env` passed again is one that takes none."""
    if env is not None and not isinstance(env, str) and not (callable(env) and inspect.signature(env).parameters):
        return {}
    if lost := [key for key, value in kwargs.items() if PYTHON_OBJECT in json.dumps(value, default=lambda _: None)]:
        raise CanterError(
            f"env_kwargs.{lost[0]} was a Python object, so the run could not store it. "
            "Pass a factory that builds the env as env=."
        )
    return dict(kwargs)


def recall(
    path: Path, keywords: Mapping[str, Any], assignments: Assignments, env: Any, network: Any
) -> tuple[Config, EnvSource]:
    """A run's own config with the user's changes. Nothing that the folder names is run."""
    recorded, changes = merge({}, files.read_yaml(path / folder.CONFIG)), _given(keywords, assignments)
    reached = folder.read_status(path).get("reason")
    if reached == "max_seconds" or (
        reached in ("stop_at_return", "enough_return") and changes.keys() & {"steps", "max_seconds"}
    ):
        recorded[reached] = None  # it has been met, and the user asks for more
    stored = build(Config, recorded)
    config = build(Config, merge(recorded, {"agent": stored_agent(stored.agent, network)}, changes))
    if config.agent.get("optimizer") == PYTHON_OBJECT:
        raise CanterError("This run's optimiser was a Python function. Pass it again as set={'agent.optimizer': ...}.")
    kwargs = stored_kwargs(config.env_kwargs, env)
    return config, find_env(
        stored_env(config.env) if env is None else env, kwargs, config.sim, config.self_play.enabled
    )
