"""The mistakes of a Gymnasium env that Canter's own copy of each observation would hide."""

from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from canter.core.spaces import ACTION_MASK
from canter.envs.serial import find

_STEPS = 200


def _outside(space: Any, value: Any, name: str) -> str | None:
    """The first element that its Box does not allow."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        return next(filter(None, (_outside(part, value[key], f"{name}[{key!r}]") for key, part in parts)), None)
    if isinstance(space, spaces.Box):
        array = np.asarray(value).astype(space.dtype if space.low.dtype.kind == "f" else float)
        for index in map(tuple, np.argwhere((array < space.low) | (array > space.high)).tolist()):
            return f"{name}{list(index)} was {array[index]:g}, outside {space.low[index]:g} to {space.high[index]:g}"
    return None


def mistakes(env: Any) -> list[str]:
    """Plays at random for a while. Envs with action masks are only reset, as a random action might be illegal."""
    found: dict[str, str] = {}
    (obs, info), ended = env.reset(seed=0), False
    masked = ACTION_MASK in info or find(env, "action_masks") or (isinstance(obs, dict) and ACTION_MASK in obs)
    env.action_space.seed(0)
    for step in range(1, _STEPS):
        if where := _outside(env.observation_space, obs, "obs"):
            found.setdefault("space", f"At step {step - 1}, {where}. Widen the observation space, or clip the value.")
        kept = [(part, part.copy()) for part in jax.tree.leaves(obs) if isinstance(part, np.ndarray)]
        obs, *rest = env.reset() if ended or masked else env.step(env.action_space.sample())
        ended = len(rest) > 1 and (rest[1] or rest[2])
        if not all(np.array_equal(*pair, equal_nan=pair[0].dtype.kind == "f") for pair in kept):
            found["reuse"] = (
                "The env writes each observation into the array of the one before. Canter copies them, but wrappers "
                "and other libraries may not. Return a copy."
            )
    return list(found.values())
