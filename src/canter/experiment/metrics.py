"""Writes rows of metrics as JSON lines and as TensorBoard events."""

import json
import math
import os
import struct
import time
from collections.abc import Mapping
from pathlib import Path

import google_crc32c
import numpy as np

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


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, content: bytes) -> bytes:
    """Text or a message, as field `number` of TensorBoard's `event.proto` and `summary.proto`."""
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _scalar(name: str, value: float) -> bytes:
    with np.errstate(over="ignore"):
        return _field(1, _field(1, name.encode()) + struct.pack("<Bf", 2 << 3 | 5, np.float32(value)))


def _checksum(content: bytes) -> int:
    """CRC-32C, masked as TFRecord files have it."""
    crc = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


class MetricsWriter:
    """Events are encoded here because the libraries' writers can neither append nor report a full disk, and
    importing them loads torch wherever it is installed."""

    def __init__(self, run: Path, sizes: Mapping[str, int]) -> None:
        rows, size = run / folder.METRICS, sizes.get(folder.METRICS, 0)
        whole_rows = rows.read_bytes()[:size].rfind(b"\n") + 1 if rows.exists() else 0
        self._logs = {
            folder.METRICS: AppendLog(rows, whole_rows),
            EVENTS: AppendLog(run / EVENTS, sizes.get(EVENTS, 0)),
        }
        if not self._logs[EVENTS].size:
            self._append_event(_field(3, b"brain.Event:2"))

    @property
    def sizes(self) -> dict[str, int]:
        return {name: log.size for name, log in self._logs.items()}

    def _append_event(self, fields: bytes) -> None:
        body = struct.pack("<Bd", 1 << 3 | 1, time.time()) + fields
        parts = (struct.pack("<Q", len(body)), body)
        self._logs[EVENTS].append(b"".join(part + struct.pack("<I", _checksum(part)) for part in parts))

    def write(self, row: Mapping[str, float | None]) -> None:
        row = {name: value if value is not None and math.isfinite(value) else None for name, value in row.items()}
        self._logs[folder.METRICS].append(json.dumps(row).encode() + b"\n")
        scalars = [_scalar(name, value) for name, value in row.items() if value is not None and name != "env_steps"]
        self._append_event(bytes([2 << 3]) + _varint(int(row["env_steps"] or 0)) + _field(5, b"".join(scalars)))

    def sync(self) -> None:
        for log in self._logs.values():
            log.sync()

    def close(self) -> None:
        for log in self._logs.values():
            log.close()
