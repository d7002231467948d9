"""Digests of the code and model files that define an env, so that a resumed run can name what changed."""

import ast
import contextlib
import functools
import hashlib
import inspect
import json
import sys
from collections.abc import Iterable
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from canter.core.settings import to_data

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


def _digest(content: bytes | str) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()[:16]


def _file_of(module: ModuleType | None) -> Path | None:
    path = Path(getattr(module, "__file__", None) or "")
    return path if path.suffix == ".py" and path.is_file() else None


def _is_users(module: ModuleType) -> bool:
    package = module.__name__.partition(".")[0]
    path = _file_of(module)
    is_library = package in {"canter", *sys.stdlib_module_names}
    return path is not None and not is_library and not _LIBRARY_FOLDERS & set(path.parts)


def _compiled(code: Any) -> Any:
    """What a function does, without its file name or line numbers."""
    if isinstance(code, CodeType):
        return code.co_code, code.co_names, [_compiled(constant) for constant in code.co_consts]
    return sorted(map(repr, code)) if isinstance(code, frozenset) else code


def _listed(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray) else value


def code_fingerprint(definitions: Iterable[Any]) -> dict[str, str]:
    """For classes and functions: their files, and the user's own modules that those use.

    Comments and layout do not count.
    """
    prints, modules = {}, []
    for definition in definitions:
        while isinstance(definition, functools.partial):
            definition = definition.func
        bases = definition.__mro__ if inspect.isclass(definition) else [definition]
        for index, item in enumerate(bases):
            module = sys.modules.get(getattr(item, "__module__", ""))
            # Of installed code only the class itself counts, and not if it is one that any upgrade would touch.
            counts = not index and not getattr(item, "__module__", "").startswith(("canter.", "gymnasium."))
            if module and (_is_users(module) or (counts and _file_of(module))):
                modules.append(module)
            elif getattr(item, "__module__", None) == "__main__":  # a notebook has no file
                members = vars(item).items() if inspect.isclass(item) else [("", item)]
                content = [
                    (name, _compiled(member.__code__) if inspect.isfunction(member) else to_data(_listed(member)))
                    for name, member in members
                    if name != "__firstlineno__"
                ]
                prints[f"the source of {getattr(item, '__name__', 'the env')}"] = _digest(repr(content))
    seen: set[Path] = set()
    while modules:
        module = modules.pop()
        if (path := _file_of(module)) is None or path in seen:
            continue
        seen.add(path)
        with contextlib.suppress(SyntaxError):  # an edit in progress; the entry's absence counts as a change
            tree = ast.parse(path.read_bytes())
            name = f"the source file {path.name}"
            prints[name] = " ".join(sorted([*prints.get(name, "").split(), _digest(ast.unparse(tree))]))
            if _is_users(module):
                modules += [used for used in _imports(tree, module) if _is_users(used)]
    return prints


def _imports(tree: ast.Module, module: ModuleType) -> list[ModuleType]:
    """The loaded modules that the top level of a file imports."""
    names = []
    for node in tree.body:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = (module.__package__ or "").rsplit(".", node.level - 1)[0] if node.level else None
            source = ".".join(filter(None, (package, node.module)))
            names += [source, *(f"{source}.{alias.name}" for alias in node.names)]
    return [sys.modules[name] for name in names if sys.modules.get(name)]


def model_fingerprint(path: Path) -> dict[str, str]:
    """For an MJCF file, and the files that it includes or loads."""
    import mujoco

    files = [path, *map(Path, mujoco.mju_getXMLDependencies(str(path)) if path.suffix == ".xml" else ())]
    return {
        f"the model file {file.name}": _digest(file.read_bytes().replace(b"\r\n", b"\n"))
        for file in files
        if file.is_file()
    }


def data_fingerprint(name: str, value: Any) -> dict[str, str]:
    return {name: _digest(json.dumps(to_data(value), sort_keys=True))}
