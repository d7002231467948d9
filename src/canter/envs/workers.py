"""Runs slow Python envs in worker processes, several to a worker, with observations in shared memory."""

import contextlib
import itertools
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cloudpickle
import loky.backend
import numpy as np
import psutil

from canter.core.errors import CanterError
from canter.core.spaces import Spec
from canter.core.types import Arrays, HostEnv, Step, join_steps

_WORKER_SETTINGS = {"JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_START_SECONDS = 300.0


class WorkerError(RuntimeError):
    """A worker raised, exited or hung. The message holds its traceback."""


def _shared_observations(folder: str, spec: Spec, num_envs: int, mode: Any) -> Arrays:
    return {
        leaf.name: np.asarray(np.memmap(Path(folder, str(index)), leaf.storage, mode, shape=(num_envs, *leaf.shape)))
        for index, leaf in enumerate(spec.observation.leaves)
    }


def _serve(pipe: Any, recipe: bytes, spec: Spec, folder: str, slots: slice, num_envs: int, timeout: float) -> None:
    """A worker's life: call the methods of its batch as the pipe asks."""
    for name in ("SIGINT", "SIGTERM", "SIGUSR2"):  # these reach the whole group, and the trainer must save first
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    busy_since: list[float | None] = [None]
    threading.Thread(target=_watch, args=(pipe, busy_since, timeout), daemon=True).start()
    try:
        batch, make = cloudpickle.loads(recipe)
        obs = {name: shared[slots] for name, shared in _shared_observations(folder, spec, num_envs, "r+").items()}
        envs = [make() for _ in range(slots.start, slots.stop, spec.width)]
        env = batch(envs, spec, offset=slots.start // spec.width, obs=obs)
        pipe.send((None, None))
        while True:
            method, arguments = pipe.recv()
            busy_since[0] = time.monotonic()
            result = getattr(env, method)(*arguments)
            busy_since[0] = None
            pipe.send((None, result._replace(obs={}) if isinstance(result, Step) else result))
    except BaseException as error:
        with contextlib.suppress(OSError):  # the trainer has gone
            pipe.send((error if type(error) is CanterError else WorkerError(traceback.format_exc()), None))


def _watch(pipe: Any, busy_since: list[float | None], timeout: float) -> None:
    """Ends a worker that has lost its trainer, and reports where one is stuck."""
    parent = psutil.Process(os.getppid())
    while parent.is_running() and os.getppid() == parent.pid:
        if (since := busy_since[0]) is not None and time.monotonic() - since > timeout:
            stack = "".join(traceback.format_stack(sys._current_frames()[threading.main_thread().ident or 0]))
            pipe.send(
                (WorkerError(f"An env did not answer within env_timeout, {timeout:g} s. It was at:\n{stack}"), None)
            )
            break
        time.sleep(0.2)
    os._exit(1)


class WorkerEnv(HostEnv):
    """Gives the same rows as one `batch`, which is `SerialEnv` or its like for teams.

    Workers start from a fresh interpreter, and never import the main script.
    """

    def __init__(
        self, batch: type, make: Callable[[], Any], spec: Spec, count: int, workers: int, timeout: float
    ) -> None:
        num_envs = count * spec.width
        self.spec, self.num_envs, self._timeout = spec, num_envs, timeout
        recipe, context = cloudpickle.dumps((batch, make)), loky.backend.get_context("loky")
        edges = (spec.width * np.linspace(0, count, min(workers, count) + 1).astype(int)).tolist()
        self._slots = [slice(*pair) for pair in itertools.pairwise(edges)]
        self._pipes: list[Any] = []
        self._processes: list[Any] = []
        self._healthy = False
        self._folder = tempfile.TemporaryDirectory(prefix="canter-", ignore_cleanup_errors=True)
        try:
            self._obs = _shared_observations(self._folder.name, spec, num_envs, "w+")
            for slots in self._slots:
                ours, theirs = context.Pipe()
                arguments = (theirs, recipe, spec, self._folder.name, slots, num_envs, timeout)
                process = context.Process(target=_serve, args=arguments, env=_WORKER_SETTINGS)
                process.start()
                theirs.close()
                self._pipes.append(ours)
                self._processes.append(process)
            self._gather(max(_START_SECONDS, timeout))
        except BaseException:
            self.close()
            raise
        self._folder.cleanup()  # the mappings outlive the files, so even a killed run leaves none

    def _gather(self, timeout: float) -> list[Any]:
        results = []
        for pipe, process, slots in zip(self._pipes, self._processes, self._slots, strict=True):
            where = f"The worker for env slots {slots.start} to {slots.stop - 1}"
            try:
                if not pipe.poll(timeout):
                    raise WorkerError(f"{where} did not answer within env_timeout, {self._timeout:g} s.")
                error, result = pipe.recv()
            except (EOFError, OSError):
                process.join(5)
                raise WorkerError(f"{where} exited with code {process.exitcode}.") from None
            if error is not None:
                raise error if isinstance(error, CanterError) else WorkerError(f"{where} failed.\n{error}")
            results.append(result)
        self._healthy = True
        return results

    def _call(self, method: str, arguments: Callable[[slice], Sequence[Any]] = lambda _: ()) -> list[Any]:
        self._healthy = False
        for pipe, slots in zip(self._pipes, self._slots, strict=True):
            with contextlib.suppress(OSError):  # a dead worker is reported when its answer is due
                pipe.send((method, arguments(slots)))
        return self._gather(self._timeout + 2)

    def _join(self, parts: list[Step]) -> Step:
        return join_steps(parts, 0)._replace(obs=self._obs)

    def reset(self, seed: int) -> Step:
        return self._join(self._call("reset", lambda _: [seed]))

    def step(self, action: Arrays) -> Step:
        return self._join(self._call("step", lambda slots: [{name: part[slots] for name, part in action.items()}]))

    def set_progress(self, progress: float) -> None:
        self._call("set_progress", lambda _: [progress])

    def save(self) -> Arrays:
        return {name: value for part in self._call("save") for name, value in part.items()}

    def restore(self, saved: Arrays) -> bool:
        return all(self._call("restore", lambda _: [saved]))

    def close(self) -> None:
        with contextlib.suppress(WorkerError):
            if self._healthy:
                self._call("close")
        for process, pipe in zip(self._processes, self._pipes, strict=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.is_alive():
                    psutil.Process(process.pid).kill()
            process.join()
            pipe.close()
        self._processes, self._pipes, self._healthy = [], [], False
        self._folder.cleanup()
