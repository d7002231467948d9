"""Writes rows of metrics as JSON lines and as TensorBoard events."""

import json
import math
import os
import struct
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import masked_crc32c

from canter.experiment import folder

EVENTS = "events.out.tfevents.canter"


class AppendLog:
    """A file of whole records, which a resumed run cuts back to its checkpoint."""

    def __init__(self, path: Path, size: int) -> None:
        self._file = path.open("a+b", buffering=0)
        self.size = min(size, path.stat().st_size)
        self._file.truncate(self.size)

    def append(self, record: bytes) -> None:
        try:
            written = 0
            while written < len(record):
                written += self._file.write(record[written:])
        except OSError:
            self._file.truncate(self.size)
            raise
        self.size += len(record)

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


class MetricsWriter:
    """Events are framed here because tensorboardX's writer can neither append nor report a full disk."""

    def __init__(self, run: Path, sizes: Mapping[str, int]) -> None:
        rows, size = run / folder.METRICS, sizes.get(folder.METRICS, 0)
        whole_rows = rows.read_bytes()[:size].rfind(b"\n") + 1 if rows.exists() else 0
        self._logs = {
            folder.METRICS: AppendLog(rows, whole_rows),
            EVENTS: AppendLog(run / EVENTS, sizes.get(EVENTS, 0)),
        }
        if not self._logs[EVENTS].size:
            self._append_event(Event(wall_time=time.time(), file_version="brain.Event:2"))

    @property
    def sizes(self) -> dict[str, int]:
        return {name: log.size for name, log in self._logs.items()}

    def _append_event(self, event: Any) -> None:
        body = event.SerializeToString()
        parts = (struct.pack("<Q", len(body)), body)
        self._logs[EVENTS].append(b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts))

    def write(self, row: Mapping[str, float | None]) -> None:
        row = {name: value if value is not None and math.isfinite(value) else None for name, value in row.items()}
        self._logs[folder.METRICS].append(json.dumps(row).encode() + b"\n")
        event = Event(wall_time=time.time(), step=row["env_steps"])
        for name, value in row.items():
            if value is not None and name != "env_steps":
                event.summary.value.add(tag=name, simple_value=value)
        self._append_event(event)

    def sync(self) -> None:
        for log in self._logs.values():
            log.sync()

    def close(self) -> None:
        for log in self._logs.values():
            log.close()
