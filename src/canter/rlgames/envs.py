"""Translates `env_name` and `env_config`."""

import re
from typing import Any

from canter.rlgames.reader import Section

_MUJOCO = re.compile(
    r"(Ant|HalfCheetah|Hopper|Humanoid|HumanoidStandup|Inverted\w+|Pusher|Reacher|Swimmer|Walker2d)-v[45]"
)
_PLAIN_ID = re.compile(r"(?!.*(Masked|Cnn|CarRacing|Roboschool|SuperMario|Quadrupped))\w+-v\d+")
"""rl_games registers these as Gymnasium makes them, and the rest with wrappers of its own."""
_ATARI = re.compile(r"(?:ALE/)?(Pong|Breakout|MsPacman)-v5|(\w+)NoFrameskip-v4|ALE/(\w+)-v5")
_HANDLED = (
    "seed",
    "env_type",
    "num_threads",
    "thread_affinity_offset",
    "has_lives",
    "flatten_obs",
    "use_dict_obs_space",
)
"""Canter seeds envs, sets their threads, scores whole games and joins observations itself."""


def translate(config: Section) -> dict[str, Any]:
    """Canter's `env`, `sim` and `env_kwargs`, or nothing if only the file's own project knows the env."""
    name, own = config.get("env_name", str), config["env_config"]

    def keywords(*taken: str) -> dict[str, Any]:
        values = {key: own.get(key, Any, None) for key in own.data}
        return {key: value for key, value in values.items() if key not in (*_HANDLED, *taken)}

    if name == "envpool":
        task, kwargs = own.get("env_name", str), keywords("env_name")
        return (
            {"env": task}
            if _MUJOCO.fullmatch(task) and not kwargs
            else {"env": task, "sim": "envpool", "env_kwargs": kwargs}
        )
    if name == "brax":
        return {"env": f"brax/{own.get('env_name', str, 'ant')}", "env_kwargs": keywords("env_name")}
    if game := _ATARI.fullmatch(own.get("name", str, "") if name == "atari_gym" else name):
        kwargs = {"frame_skip": own.get("skip", int, 4), "episodic_life": own.get("episode_life", bool, True)}
        kwargs |= keywords("name", "skip", "episode_life", "wrap_impala")
        return {"env": f"{game[game.lastindex or 0]}-v5", "sim": "envpool", "env_kwargs": kwargs}
    if name == "openai_gym" and own.data.get("frames", 1) == 1 and not own.data.get("limit_steps"):
        return {"env": own.get("name", str), "env_kwargs": keywords("name", "frames", "limit_steps")}
    if _PLAIN_ID.fullmatch(name):
        limit = own.get("steps_limit", int, None) if name == "BipedalWalker-v3" else None
        return {"env": name, "env_kwargs": {"max_episode_steps": limit} if limit else {}}
    return {}
