"""The checkpoint format: a folder of safetensors files, and a JSON record that lists them."""

import dataclasses
import json
import logging
import re
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import safetensors.numpy

from canter.core.errors import CanterError
from canter.core.types import Arrays
from canter.experiment import files, folder

FORMAT_VERSION = 1
RECORD, REPLAY = "checkpoint.json", "replay"
LATEST, BEST, MILESTONE = "step", "best", "milestone"
"""The kinds of checkpoint, which start their folders' names. Only the first holds all that resuming needs."""

log = logging.getLogger("canter")


class DamagedError(CanterError):
    """A checkpoint is not as it was written."""


def encode(arrays: Arrays) -> tuple[bytes, int]:
    """A file's content and its checksum."""
    content = safetensors.numpy.save(arrays)
    return content, zlib.crc32(content)


def read_arrays(path: Path, checksum: int) -> Arrays:
    try:
        content = path.read_bytes()
        if zlib.crc32(content) != checksum:
            raise DamagedError(f"{path} is cut off or damaged: its checksum does not match.")
        return {name: value.copy() for name, value in safetensors.numpy.load(content).items()}
    except (FileNotFoundError, safetensors.SafetensorError) as error:
        raise DamagedError(f"{path} is missing or damaged: {error}.") from error


def location(run: Path, kind: str, steps: int) -> Path:
    return run / folder.CHECKPOINTS / f"{kind}-{steps:012d}"


def listing(run: Path, kind: str) -> list[Path]:
    """A run's checkpoints of one kind, newest first."""
    found = [path for path in (run / folder.CHECKPOINTS).iterdir() if re.fullmatch(rf"{kind}-\d+", path.name)]
    return sorted(found, key=lambda path: -int(path.name.partition("-")[2]))


def write(path: Path, record: Mapping[str, Any], parts: Mapping[str, Arrays]) -> None:
    """The folder gets its name only once all of it is on the disk."""
    draft, checksums = files.temporary(path), {}
    try:
        draft.mkdir()
        for part, arrays in parts.items():
            content, checksums[part] = encode(arrays)
            files.write_durably(draft / f"{part}.safetensors", content)
        files.write_durably(
            draft / RECORD,
            json.dumps({"format_version": FORMAT_VERSION, **record, "files": checksums}, indent=1).encode(),
        )
        files.remove(path)
        draft.replace(path)
        files.sync_folder(path.parent)
    finally:
        files.remove(draft)


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    path: Path
    record: dict[str, Any]

    @classmethod
    def open(cls, path: Path) -> "Checkpoint":
        try:
            record = json.loads((path / RECORD).read_bytes())
            if (version := record["format_version"]) > FORMAT_VERSION:
                raise CanterError(
                    f"{path} has checkpoint format {version}, and this Canter reads up to format {FORMAT_VERSION}. "
                    "Upgrade Canter."
                )
            if missing := {"config", "spec", "env_steps", "files"} - set(record):
                raise KeyError(*missing)
        except (FileNotFoundError, json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
            raise DamagedError(
                f"{path / RECORD} is missing, cut off or damaged ({type(error).__name__}: {error})."
            ) from error
        return cls(path, record)

    def arrays(self, part: str) -> Arrays:
        return read_arrays(self.path / f"{part}.safetensors", self.record["files"].get(part))


def first_intact[Result](candidates: list[Path], read: Callable[[Checkpoint], Result]) -> Result:
    """What `read` gives for the first checkpoint that is not damaged. Says so if that is not the first."""
    damage = []
    for path in candidates:
        try:
            result = read(Checkpoint.open(path))
        except DamagedError as error:
            damage.append(str(error))
            continue
        if damage:
            log.warning("WARNING: %s Falling back to %s.", " ".join(damage), path)
        return result
    raise DamagedError(f"{' '.join(damage)} No other checkpoint is left; restore one from a copy, or train again.")


def candidates(path: Path, which: str | int) -> list[Path]:
    """The checkpoints that may serve as `which` of a run, in order of choice. `path` may also be one checkpoint."""
    if (path / RECORD).exists():
        return [path]
    folder.require_run(path)
    if which == "latest":
        found = listing(path, LATEST)
    elif which == "best":
        if not (found := listing(path, BEST)) and (found := listing(path, LATEST)):
            log.warning("%s was never evaluated, so its latest policy stands in for the best.", path)
    else:
        milestones = {int(milestone.name.partition("-")[2]): milestone for milestone in listing(path, MILESTONE)}
        if which not in milestones:
            raise CanterError(
                f"which must be latest, best or one of the run's milestones {sorted(milestones)}, not {which!r}."
            )
        found = [milestones[int(which)]]
    if not found:
        raise CanterError(f"{path} has no checkpoint yet. If it is not training, go on with `canter resume {path}`.")
    return found
