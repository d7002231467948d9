"""Finds the user's own code by `file.py:Name` or `package.module:Name`."""

import functools
import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from canter.core.errors import CanterError, suggestion
from canter.core.settings import PYTHON_OBJECT


def import_source(source: str) -> ModuleType:
    """A module, by the path of its file or by its name."""
    if not source.endswith(".py"):
        if "" not in sys.path:
            sys.path.append("")
        try:
            return importlib.import_module(source)
        except (ModuleNotFoundError, TypeError, ValueError) as error:
            if source and source[0] != "." and not f"{source}.".startswith(f"{getattr(error, 'name', None)}."):
                raise  # it was found, and its own code failed
            raise CanterError(
                f"There is no module '{source}'. Install it, or give a file as path/to/file.py:Name."
            ) from error
    path = Path(source).expanduser().resolve()
    if not path.is_file():
        raise CanterError(f"There is no file {path}.")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    module = ModuleType(f"_canter_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    # Compiled from the source each time, so that no bytecode cache can hide an edit.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    cloudpickle.register_pickle_by_value(module)
    return module


def load_reference(reference: str) -> Any:
    """Runs the user's code, so `reference` must come from the user."""
    source, _, name = reference.rpartition(":")
    if not source:
        raise CanterError(f"'{reference}' does not say what to load. Write it as file.py:Name or package.module:Name.")
    return attribute(import_source(source), name, source)


def attribute(module: ModuleType, name: str, source: str) -> Any:
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise CanterError(f"{source} has no '{name}'. {suggestion(name, own)}") from None


def load_installed_class(reference: str, kinds: tuple[type, ...]) -> type | None:
    """What a reference from a run folder names, if that is a subclass of `kinds` in an installed package."""
    source, _, name = reference.rpartition(":")
    parts = source.split(".")
    if not all(part.isidentifier() and not part.startswith("__") for part in (*parts, name)) or parts[-1] == "py":
        return None
    found = importlib.util.find_spec(parts[0]) if parts[0] not in sys.stdlib_module_names else None
    if found is None or found.origin is None or not {"site-packages", "dist-packages"} & set(Path(found.origin).parts):
        return None
    # Importing runs a module, so first see in its text that it defines such a class.
    folder = Path(found.origin).parent.joinpath(*parts[1:])
    files = [Path(found.origin)] if len(parts) == 1 else [folder.with_suffix(".py"), folder / "__init__.py"]
    if not any(file.is_file() and f"\nclass {name}(".encode() in file.read_bytes() for file in files):
        return None
    loaded = getattr(importlib.import_module(source), name, None)
    return loaded if isinstance(loaded, type) and issubclass(loaded, kinds) else None


def reference_to(value: Any) -> str:
    """How a config names a class or function, where it can."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", "<")
    if isinstance(module, str) and module != "__main__" and getattr(sys.modules.get(module), name, None) is value:
        return f"{sys.modules[module].__file__ if module.startswith('_canter_') else module}:{name}"
    return PYTHON_OBJECT
