"""Tuned settings, as one YAML file for each task or purpose.

A file has a section for each algorithm that it covers, and the first is its default. Its name is the task's id
without the version and with `-` for `/`, or else what `--preset` takes. A section's `as_registered` holds settings
that rely on the layout of the task's observations, and so apply only to that very task without `env_kwargs`.
"""

import functools
import re
from pathlib import Path
from typing import Any

from canter.core.errors import CanterError, suggestion
from canter.core.settings import merge
from canter.experiment.files import read_yaml


def names() -> list[str]:
    return sorted(path.stem for path in Path(__file__).parent.glob("*.yaml"))


@functools.cache
def read(name: str) -> dict[str, Any]:
    """A preset's settings by algorithm. They are shared, so they must not be changed."""
    if name not in names():
        raise CanterError(f"Unknown preset '{name}'. {suggestion(name, names())}")
    return read_yaml(Path(__file__).with_name(f"{name}.yaml"))


def choose(env: str, algo: str | None, name: str | None, has_kwargs: bool = False) -> dict[str, Any]:
    """The settings of the preset `name`, or else of the task's own, for `algo` or else for the preset's default."""
    task = "Atari" if env.startswith("ALE/") else re.sub(r"-v\d+$", "", env.replace("/", "-"))
    if name is None and (task == env or task not in names()):
        return {}
    sections = read(name or task)
    algo = algo or next(iter(sections))
    if algo not in sections and name is not None:
        raise CanterError(f"The preset '{name}' is for {' and '.join(sections)}, not {algo}.")
    if algo not in sections:
        return {}
    settings = {"algo": algo, "preset": name or task, **sections[algo]}
    as_registered = settings.pop("as_registered", {})
    return merge(settings, as_registered if name in (None, task) and not has_kwargs else {})
