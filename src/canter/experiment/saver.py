"""Takes snapshots between iterations, and writes them on a thread while training goes on."""

import collections
import concurrent.futures
import contextlib
import dataclasses
import functools
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from canter.core.agent import State
from canter.core.trees import from_named, to_named
from canter.core.types import Arrays
from canter.experiment import checkpoints, files, folder
from canter.experiment.checkpoints import BEST, LATEST, REPLAY, Checkpoint, DamagedError
from canter.replay import segments
from canter.replay.buffer import Replay
from canter.runners.base import Runner

SEGMENT_BYTES = 16 * 2**20
"""New replay rows go to the disk once there are this many, so a checkpoint has little left to copy."""

_KEPT = {LATEST: 2, BEST: 1}


class Saver:
    """A replay segment counts only once a checkpoint lists it, so rows and weights are committed together."""

    def __init__(self, run: Path, runner: Runner) -> None:
        self.run, self.runner = run, runner
        self._replay_folder = run / folder.CHECKPOINTS / REPLAY
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "canter-saver")
        self._writes: collections.deque[concurrent.futures.Future[None]] = collections.deque()
        self.spent = 0.0
        """The seconds for which saving has held training up."""
        self._failed = False
        self._segments: list[dict[str, Any]] = []
        self._saved_head = np.zeros(runner.slots, np.int32)
        self._saved_steps = 0
        replay = runner.state.replay
        row_bytes = sum(field.nbytes / len(field) for field in jax.tree.leaves(replay.rows)) if replay else 0
        self._segment_steps = SEGMENT_BYTES / row_bytes if replay else np.inf

    def _submit(self, write: Callable[[], None]) -> None:
        def guarded() -> None:
            if not self._failed:  # a checkpoint must not list a segment that was never written
                self._failed = True
                write()
                self._failed = False

        self.wait(backlog=3)
        self._writes.append(self._thread.submit(guarded))

    def wait(self, backlog: int = 0) -> None:
        """Blocks until no more than `backlog` writes are unfinished, and raises the error of any that failed."""
        while self._writes and (len(self._writes) > backlog or self._writes[0].done()):
            self._writes.popleft().result()

    def tend(self) -> None:
        """To be called after each iteration."""
        self.wait(backlog=4)
        if self.runner.env_steps - self._saved_steps >= self._segment_steps:
            began = time.perf_counter()
            self._save_segment(self.runner.state.replay)
            self.spent += time.perf_counter() - began

    def _save_segment(self, replay: Replay) -> None:
        arrays, head = segments.extract(replay, self._saved_head), np.array(replay.head)
        number = self._segments[-1]["number"] + 1 if self._segments else 0
        entry = {"number": number, "advance": int((head - self._saved_head).min())}
        self._segments = [*self._segments, entry]
        while sum(later["advance"] for later in self._segments[1:]) >= replay.length:
            self._segments = self._segments[1:]  # every ring has gone round since
        self._saved_head, self._saved_steps = head, self.runner.env_steps

        def write() -> None:
            self._replay_folder.mkdir(exist_ok=True)
            content, entry["checksum"] = checkpoints.encode(arrays)
            files.write_atomically(self._segment_path(number), content)
            files.sync_folder(self._replay_folder)

        self._submit(write)

    def _segment_path(self, number: int) -> Path:
        return self._replay_folder / f"{number:08d}.safetensors"

    def save(
        self, kind: str, steps: int, record: Mapping[str, Any], before: Callable[[], None], mid_episode: bool = True
    ) -> None:
        """`before` runs on the writing thread, ahead of the checkpoint."""
        began, runner, state = time.perf_counter(), self.runner, self.runner.state
        runner.check_weights()
        parts = {"policy": to_named(runner.policy), "learner": to_named(state.learner)}
        if kind == LATEST:
            parts["runner"] = runner.save(mid_episode)
            if state.replay:
                self._save_segment(state.replay)
                parts["replay"] = to_named(segments.without_rows(state.replay))
                record = {**record, "segments": self._segments}
        self._submit(functools.partial(self._write, kind, steps, record, parts, before))
        self.spent += time.perf_counter() - began

    def _write(
        self, kind: str, steps: int, record: Mapping[str, Any], parts: Mapping[str, Arrays], before: Callable[[], None]
    ) -> None:
        before()
        checkpoints.write(path := checkpoints.location(self.run, kind, steps), record, parts)
        if kind in _KEPT:
            for old in [other for other in checkpoints.listing(self.run, kind) if other != path][_KEPT[kind] - 1 :]:
                files.remove(old)
        if kind == LATEST:
            self._drop_unlisted_segments()

    def _drop_unlisted_segments(self) -> None:
        listed = set()
        for path in checkpoints.listing(self.run, LATEST):
            with contextlib.suppress(DamagedError):
                entries = Checkpoint.open(path).record.get("segments", ())
                listed |= {self._segment_path(entry["number"]) for entry in entries}
        for path in self._replay_folder.glob("*.safetensors"):
            if path not in listed and re.fullmatch(r"\d+", path.stem):
                path.unlink()

    def restore(self, checkpoint: Checkpoint) -> bool:
        """Puts the runner back as it was. Returns whether episodes go on where they were, rather than restart."""
        runner, replay = self.runner, self.runner.state.replay
        learner, position = from_named(runner.state.learner, checkpoint.arrays("learner")), checkpoint.arrays("runner")
        checkpoint.arrays("policy")  # a checkpoint that `load` would pass over is not one to build on
        if replay:
            self._segments = checkpoint.record["segments"]
            remainder = from_named(segments.without_rows(replay), checkpoint.arrays("replay"))
            for entry in self._segments:  # all are checked before any row changes
                checkpoints.read_arrays(self._segment_path(entry["number"]), entry["checksum"])
            for entry in self._segments:
                replay = segments.insert(
                    replay, checkpoints.read_arrays(self._segment_path(entry["number"]), entry["checksum"])
                )
            replay = dataclasses.replace(remainder, rows=replay.rows)
            self._saved_head, self._saved_steps = np.array(replay.head), checkpoint.record["env_steps"]
        runner.state = State(learner, replay)
        return runner.restore(position)

    def close(self) -> None:
        self._thread.shutdown()
