"""`canter play`: watch a policy."""

import contextlib
import ctypes.util
import math
import os
import sys
from typing import Any

import numpy as np

from canter import api
from canter.core.errors import CanterError
from canter.core.settings import Count, convert
from canter.core.types import Arrays, HostEnv, Step
from canter.experiment import files
from canter.nets.convolution import spatial_axes
from canter.outputs import screens

_USUAL_RATE, _HIGHEST_RATE = 30.0, 50.0


class Watched(HostEnv):
    """Shows one env's first episode after each reset, leaving out frames beyond what a screen can show."""

    def __init__(self, env: HostEnv) -> None:
        self.env, self.spec, self.num_envs = env, env.spec, env.num_envs
        rate = 1 / env.spec.control_period if env.spec.control_period else _USUAL_RATE
        self._stride = math.ceil(rate / _HIGHEST_RATE)
        self.rate = rate / self._stride
        self.screen: screens.Screen
        self._age, self._over = 0, False

    def _show(self, row: Step) -> Step:
        if not (self._over or self._age % self._stride):
            frame = self.env.render()
            self.screen(self._observed(row) if frame is None else frame)
        self._age += 1
        self._over |= not (row.active & ~(row.terminated | row.truncated)).any()
        return row

    def _observed(self, row: Step) -> Any:
        """What the policy sees, for a simulator that draws nothing itself."""
        if (leaf := next((leaf for leaf in self.spec.observation.leaves if leaf.is_image), None)) is None:
            raise CanterError(
                "This env gives no pictures. A Gymnasium or PettingZoo env needs a render() that returns an RGB array "
                "when it is made with render_mode='rgb_array'. Use `canter eval` for its score alone."
            )
        image = np.moveaxis(row.obs[leaf.name][0], spatial_axes(leaf), (0, 1))
        image = image.reshape(*image.shape[:2], -1)
        return image[..., -3:] if image.shape[2] % 3 == 0 else image[..., -1:].repeat(3, 2)

    def reset(self, seed: int) -> Step:
        self._age, self._over = 0, False
        return self._show(self.env.reset(seed))

    def step(self, action: Arrays) -> Step:
        return self._show(self.env.step(action))

    def set_progress(self, progress: float) -> None:
        self.env.set_progress(progress)


def play(
    run: api.PathLike,
    *,
    video: api.PathLike | None = None,
    episodes: int = 1,
    which: str | int = "latest",
    seed: int = 0,
    stochastic: bool | None = None,
    max_steps: int | None = None,
    opponent: api.PathLike | None = None,
    env: Any = None,
    network: Any = None,
) -> dict[str, float]:
    """Shows episodes in a window, or records them. Returns what `eval` does, and takes its arguments.

    Args:
        video: The file to record, which ends in `.mp4` or `.gif`. It needs no display.
    """
    path = None if video is None else files.output_path(video, screens.FORMATS)
    episodes = convert(Count, episodes, "episodes")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "osmesa" if ctypes.util.find_library("OSMesa") else "egl")
    with contextlib.ExitStack() as stack:
        options = {"which": which, "stochastic": stochastic, "opponent": opponent, "env": env, "network": network}
        setting = stack.enter_context(api.staged(run, 1, seed, max_steps, draws=True, **options))
        watched = Watched(setting.env)
        watched.screen = stack.enter_context(
            screens.video(path, watched.rate) if path else screens.window(watched.rate)
        )
        return setting._replace(env=watched).score(episodes)
