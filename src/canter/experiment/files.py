"""Reads and writes files so that a crash leaves either the old content or the new."""

import contextlib
import csv
import io
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from canter.core.errors import CanterError

TEMPORARY = ".tmp"
LARGEST_CONFIG = 256 * 1024
MOST_VALUES = 100_000


class _Constructor(SafeConstructor):
    def check_mapping_key(self, node: Any, key_node: Any, mapping: Any, key: Any, value: Any) -> bool:
        """A key that is given twice is an error, unless both values agree."""
        if key in mapping and isinstance(value, int | float | str) and mapping[key] == value:
            logging.getLogger("canter").warning("The key %s is repeated on line %d.", key, key_node.start_mark.line + 1)
            return False
        return super().check_mapping_key(node, key_node, mapping, key, value)


def parse_yaml(content: bytes | str, where: str) -> Any:
    reader = YAML(typ="safe", pure=True)
    reader.Constructor = _Constructor
    try:
        data = reader.load(content)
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


def output_path(name: str | os.PathLike[str], suffixes: Sequence[str]) -> Path:
    """A file that the user has asked for, checked before any work is done."""
    if (path := Path(name).expanduser()).suffix.lower() not in suffixes:
        raise CanterError(f"The name {path} must end in {' or '.join(suffixes)}.")
    return path


@contextlib.contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Gives a draft to write, which replaces `path` only once it is whole."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(TEMPORARY, ".", path.parent) as drafts:
            yield Path(drafts, "draft")
            Path(drafts, "draft").replace(path)
    except OSError as error:
        raise CanterError(f"Cannot write {path}: {error.strerror or error}.") from error


def format_csv(rows: Sequence[Mapping[str, Any]]) -> bytes:
    """Text that a spreadsheet would take for a formula gets an apostrophe in front."""

    def cell(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

    columns, text = list(dict.fromkeys(column for row in rows for column in row)), io.StringIO()
    lines: list[Any] = [columns, *(map(row.get, columns) for row in rows)]
    csv.writer(text).writerows(map(cell, line) for line in lines)
    return text.getvalue().encode(errors="replace")
