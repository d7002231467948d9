"""Hands out a file's keys, and remembers which were never asked for."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from canter.core.errors import CanterError, suggestion
from canter.core.settings import convert, flatten

REQUIRED: Any = object()


@dataclasses.dataclass
class Section:
    """One mapping of the file. All of a file's sections share `used` and `remarks`."""

    data: Mapping[str, Any]
    prefix: str = ""
    used: set[str] = dataclasses.field(default_factory=set)
    remarks: list[str] = dataclasses.field(default_factory=list)

    def __contains__(self, key: str) -> bool:
        return key in self.data

    def __getitem__(self, key: str) -> "Section":
        """The section under `key`, which is empty if there is none."""
        return Section(self.get(key, dict[str, Any], {}), f"{self.prefix}{key}.", self.used, self.remarks)

    def get(self, key: str, kind: Any, default: Any = REQUIRED) -> Any:
        self.used.add(name := self.prefix + key)
        if isinstance(value := self.data.get(key), CanterError):
            raise value
        if value is None or value == "" or (value == "None" and kind is not str):
            if default is REQUIRED:
                raise CanterError(f"{name} is missing, and rl_games needs it.")
            return default
        return convert(kind, value, name)

    def choose(self, key: str, meanings: Mapping[str, Any], default: Any = REQUIRED) -> Any:
        """What the value of `key` stands for."""
        if (value := self.get(key, str, default)) not in meanings:
            raise CanterError(f"Canter has no equivalent of {self.prefix}{key}: {value}. {suggestion(value, meanings)}")
        return meanings[value]

    def insist(self, **values: Any) -> None:
        """Refuses any other value of these keys."""
        for key, only in values.items():
            if (value := self.get(key, type(only), only)) != only:
                raise CanterError(f"Canter has no equivalent of {self.prefix}{key}: {value}. Remove it.")

    def remark(self, key: str, text: str) -> None:
        """Says how Canter differs, if the file has `key`."""
        if key in self:
            self.remarks.append(f"{self.prefix}{key}: {text}")
            self.used.update(flatten({key: self.data[key]}, self.prefix))

    def unused(self) -> list[str]:
        return [key for key in flatten(self.data, self.prefix) if key not in self.used]


def interpolate(data: dict[str, Any], num_envs: Any) -> dict[str, Any]:
    """`data` with each `${...}` filled in. One that cannot be becomes an error, to be raised if its key is needed.

    IsaacGymEnvs' files reach up into a root config that mounts them as `train`, so they get one with its defaults.
    """
    if not any(isinstance(value, str) and "${" in value for value in map(str, flatten(data).values())):
        return data
    from omegaconf import OmegaConf, errors

    resolvers: dict[str, Any] = {
        "eq": lambda one, other: one.lower() == other.lower(),
        "contains": lambda part, whole: part.lower() in whole.lower(),
        "if": lambda condition, then, otherwise: then if condition else otherwise,
        "resolve_default": lambda default, value: default if value == "" else value,
    }
    for name, resolver in resolvers.items():
        if not OmegaConf.has_resolver(name):
            OmegaConf.register_resolver(name, resolver)
    root = dict.fromkeys(("seed", "experiment", "checkpoint", "max_iterations", "rl_device"), "")
    mounted = OmegaConf.create(
        {**root, **data, "multi_gpu": False, "task": {"env": {"numEnvs": num_envs}}, "train": data}
    )

    def fill(plain: Mapping[str, Any], node: Any) -> dict[str, Any]:
        filled: dict[str, Any] = {}
        for key, value in plain.items():
            try:
                item = fill(value, node[key]) if isinstance(value, Mapping) else node[key]
                filled[key] = OmegaConf.to_object(item) if OmegaConf.is_config(item) else item
            except errors.OmegaConfBaseException as error:
                cause = str(error).splitlines()[0]
                filled[key] = CanterError(f"{key}: {value} cannot be filled in. {cause}. Write its value instead.")
        return filled

    return fill(data, mounted["train"])
