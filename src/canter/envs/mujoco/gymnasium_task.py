"""What Gymnasium's MuJoCo tasks have in common."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

import gymnasium
import numpy as np
import numpy.typing as npt

from canter.core.errors import CanterError, suggestion
from canter.core.settings import Count, convert
from canter.envs.mujoco.task import Floats, Ids, MujocoTask

Action = npt.NDArray[np.float32]

_CAMERA = ("camera_id", "camera_name", "default_camera_config")
_RENDERING = ("render_mode", "width", "height", "max_geom", "visual_options", *_CAMERA)


class GymnasiumTask(MujocoTask):
    """Takes its keywords and their defaults from the signature of Gymnasium's own class, and keeps them in
    `options`."""

    v4: ClassVar[tuple[str, int]]
    """The model file and frame skip of version 4, which are not keywords there."""
    v4_options: ClassVar[Mapping[str, Any]] = {}
    """The values that version 4 fixes, for keywords that version 5 added."""
    gaussian_velocities: ClassVar[bool] = False

    def __init__(self, spec: gymnasium.envs.registration.EnvSpec, **kwargs: Any) -> None:
        assert isinstance(spec.entry_point, str)
        original = gymnasium.envs.registration.load_env_creator(spec.entry_point)
        parameters = inspect.signature(original).parameters.values()
        options = {
            parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty
        }
        options["max_episode_steps"] = spec.max_episode_steps
        for name, value in {**spec.kwargs, **kwargs}.items():
            if name in options and name not in _RENDERING:
                options[name] = _like(options[name], value, name)
            elif name not in (*_RENDERING, "disable_env_checker"):
                raise CanterError(f"{spec.id} has no keyword '{name}'. {suggestion(name, options)}")
        self.is_v4 = "_v4:" in spec.entry_point
        fixed = {"xml_file": self.v4[0], "frame_skip": self.v4[1], **self.v4_options} if self.is_v4 else {}
        self.options = SimpleNamespace(**{**fixed, **options})
        self.frame_skip, self.max_episode_steps = self.options.frame_skip, self.options.max_episode_steps
        given, assets = Path(self.options.xml_file).expanduser(), Path(inspect.getfile(original)).parent / "assets"
        self.model_file = given.absolute() if self.options.xml_file.startswith(".") else assets / given

    def reset(self, ids: Ids) -> None:
        scale, velocities = self.options.reset_noise_scale, (len(ids), self.model.nv)
        self.sim.qpos[ids] += self.rng.uniform(-scale, scale, (len(ids), self.model.nq))
        if self.gaussian_velocities:
            self.sim.qvel[ids] = self.rng.normal(0, scale, velocities)
        else:
            self.sim.qvel[ids] = self.rng.uniform(-scale, scale, velocities)


def _like(default: Any, value: Any, name: str) -> Any:
    """`value` as the kind of thing that `default` is."""
    key = f"env_kwargs.{name}"
    if name == "max_episode_steps" and value in (None, -1):
        return default if value is None else None
    if name in ("frame_skip", "max_episode_steps"):
        return convert(Count, value, key)
    if name == "main_body":
        return value
    if isinstance(default, tuple):
        try:
            low, high = map(float, value)
        except (TypeError, ValueError):
            raise CanterError(f"{key} must be a list of two numbers, such as {list(default)}, not {value!r}.") from None
        return low, high
    return convert(type(default) if isinstance(default, bool | str) else float, value, key)


def squares(values: npt.NDArray[Any]) -> Floats:
    """Each env's sum of squares, in the precision of `values` as Gymnasium takes it."""
    return np.add.reduce(np.square(values).reshape(len(values), -1), 1)


def join(*parts: Floats) -> Floats:
    return np.concatenate([part.reshape(len(part), -1) for part in parts], 1)
