"""From a whole file to Canter's config."""

import dataclasses
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from canter.core.errors import CanterError
from canter.core.settings import Count, convert, flatten
from canter.rlgames import agents, envs
from canter.rlgames.reader import Section, interpolate

_WITHOUT_END = 10**12
_BOOKKEEPING = (
    *("name", "full_experiment_name", "train_dir", "log_path", "network_path", "print_stats", "use_diagnostics"),
    *("save_frequency", "save_best_after", "games_to_track", "device", "device_name", "multi_gpu", "torch_compile"),
)


@dataclasses.dataclass(frozen=True)
class Translation:
    path: Path
    settings: dict[str, Any]
    params: Section
    ignored: list[str]
    """The keys that rl_games itself would not act on in this file."""

    def require_env(self) -> None:
        if self.settings["env"] is None:
            raise CanterError(
                f"{self.path} names the env '{self.params['config'].get('env_name', str)}', which only its own project "
                "can build. Supply it with --env file.py:Name, or env= in Python."
            )

    def remarks(self) -> str:
        lines = [f"Translated from rl_games: {self.path}", *self.params.remarks]
        if self.ignored:
            lines.append(f"Ignored, as rl_games ignores them here: {', '.join(self.ignored)}.")
        return "\n".join(textwrap.fill(line.replace("params.", ""), 116, subsequent_indent="  ") for line in lines)


def translate(data: dict[str, Any], path: Path, given: Mapping[str, Any]) -> Translation:
    """`given` holds the user's own settings, of which `env` and `num_envs` bear on how the file reads."""
    num_envs = convert(Count | None, given.get("num_envs"), "num_envs")
    try:
        whole = Section(interpolate(data, num_envs))
        settings = _translate(whole["params"], given.get("env"), num_envs)
    except CanterError as error:
        raise CanterError(f"{path}: {error}") from error
    return Translation(path, settings, whole["params"], whole.unused())


def _translate(params: Section, env: Any, num_envs: int | None) -> dict[str, Any]:
    config = params["config"]
    in_file = config.get("num_actors", int, -1)
    actors = num_envs or (in_file if in_file > 0 else None)
    epochs, frames = (
        config.get("max_epochs", int, -1),
        max(config.get(key, int, -1) for key in ("max_frames", "max_steps")),
    )
    algo = params["algo"].choose("name", {"a2c_continuous": "ppo", "a2c_discrete": "ppo", "sac": "sac"})
    agent = agents.sac(params, actors) if algo == "sac" else agents.ppo(params, actors, max(epochs, frames) > 0)
    by_epochs = epochs > 0 and (frames <= 0 or (actors is not None and epochs * actors * agent["rollout"] <= frames))
    if env is not None or not (where := envs.translate(config)):
        where = {"env": env}
        config.get("env_name", str, None)
        config.remark("env_config", "is not passed to the env that you supply. Use --set env_kwargs.NAME=VALUE.")
    settings = {
        **where,
        "algo": algo,
        "preset": None,
        "overlap": False,
        "num_envs": actors,
        **({"iterations": epochs} if by_epochs else {"steps": frames if frames > 0 else _WITHOUT_END}),
        "seed": max(params.get("seed", int, 0), 0),
        "enough_return": config.get("score_to_win", float, None),
        "agent": agent,
    }
    if config.get("self_play_config", Any, None) is not None:
        own = config["self_play_config"]
        settings["self_play"] = {
            "enabled": True,
            "pool_size": min(max((actors or 8) // own.get("env_update_num", Count, 1), 1), 1024),
            "promote_score": own.get("update_score", float),
            "score": "wins" if own.get("check_scores", bool, False) else "return",
            "games": own.get("games_to_check", Count),
        }
    params.used.update(flatten(config["player"].data, config["player"].prefix))  # `canter rl-games --play` reads these
    if own_ways := [key for key in _BOOKKEEPING if key in config]:
        params.used.update(config.prefix + key for key in own_ways)
        params.remarks.append(f"Canter names, logs, saves and places runs its own way: {', '.join(own_ways)}.")
    return settings
