"""Reads and writes files so that a crash leaves either the old content or the new."""

import io
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from canter.core.errors import CanterError

TEMPORARY = ".tmp"
LARGEST_CONFIG = 256 * 1024
MOST_VALUES = 100_000


def parse_yaml(content: bytes | str, where: str) -> Any:
    try:
        data = YAML(typ="safe", pure=True).load(content)
        pending, count = [data], 0
        while pending:  # aliases let a small file expand without end
            item, count = pending.pop(), count + 1
            pending += item.values() if isinstance(item, dict) else item if isinstance(item, list) else ()
            if count + len(pending) > MOST_VALUES:
                raise CanterError(f"{where} expands to more than {MOST_VALUES:,} values.")
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cure = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        raise CanterError(f"{where}{line}: {error.problem}.{cure}") from error
    except YAMLError as error:
        raise CanterError(f"{where} is not UTF-8 text: {str(error).splitlines()[0]}. Save it as UTF-8.") from error
    except RecursionError:
        raise CanterError(f"{where} is nested too deeply.") from None
    return data


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_CONFIG + 1)
    except OSError as error:
        raise CanterError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > LARGEST_CONFIG:
        raise CanterError(f"{path} is larger than a config may be, {LARGEST_CONFIG // 1024} KiB.")
    if not isinstance(data := parse_yaml(content, str(path)), dict):
        raise CanterError(f"{path} must hold lines of `key: value`, such as `env: Hopper-v5`.")
    return data


def format_yaml(data: Mapping[str, Any]) -> str:
    yaml, text = YAML(pure=True), io.StringIO()
    yaml.representer.add_representer(
        list, lambda writer, items: writer.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=True)
    )
    yaml.representer.add_representer(
        type(None), lambda writer, _: writer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    yaml.allow_unicode = False  # unescaped, some characters would come back as line breaks
    yaml.representer.ignore_aliases = lambda _: True
    yaml.dump(dict(data), text)
    return text.getvalue()


def write_durably(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def temporary(path: Path) -> Path:
    return path.with_name(path.name + TEMPORARY)


def write_atomically(path: Path, content: bytes) -> None:
    try:
        write_durably(temporary(path), content)
        temporary(path).replace(path)
    finally:
        temporary(path).unlink(missing_ok=True)


def sync_folder(path: Path) -> None:
    """Makes renames within a folder survive a power cut, where the system allows it."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove(path: Path) -> None:
    """A folder loses its name first, so that half of one is never mistaken for a checkpoint."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path if path.name.endswith(TEMPORARY) else path.replace(f"{path}.old{TEMPORARY}"))
    else:
        path.unlink(missing_ok=True)
