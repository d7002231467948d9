"""Runs functions elsewhere, a few at a time."""

import abc
import contextlib
import multiprocessing.connection
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import cloudpickle
import loky.backend

from canter.core.errors import CanterError
from canter.experiment.signals import deferred_signals

Work = Callable[[], Any]


class Outcome(NamedTuple):
    error: Exception | None
    result: Any = None


def attempt(work: Work) -> Outcome:
    """An error comes back in a form that any process can read."""
    try:
        return Outcome(None, work())
    except Exception as error:
        if type(error) is CanterError:
            return Outcome(error)
        failure = RuntimeError(f"{type(error).__name__}: {error}")
        failure.add_note(traceback.format_exc())
        return Outcome(failure)


class Handle(abc.ABC):
    """Work under way."""

    @abc.abstractmethod
    def poll(self) -> Outcome | None:
        """The outcome, once there is one."""

    @abc.abstractmethod
    def stop(self) -> None:
        """Asks it to save and end."""


def _serve(pipe: Any) -> None:
    if hasattr(os, "setpgid"):
        os.setpgid(0, 0)  # a terminal's Ctrl-C then reaches only the parent, which passes it on once

    def stop_with_parent(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=stop_with_parent, args=(os.getppid(),), daemon=True).start()
    while work := pipe.recv():
        pipe.send(attempt(lambda: cloudpickle.loads(work)()))


class Process(Handle):
    """An interpreter on this machine, with `variables` added to its environment.

    It ends with its work, unless that returns True. It can then `take` more, which spares the seconds of starting.
    """

    def __init__(self, work: Work, variables: Mapping[str, str] = {}) -> None:
        context = loky.backend.get_context("loky")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,), env=dict(variables))
        self._process.start()
        theirs.close()
        self.take(work)

    def take(self, work: Work) -> "Process":
        self.is_idle = False
        with contextlib.suppress(OSError):  # `poll` reports one that has died
            self._pipe.send(cloudpickle.dumps(work))
        return self

    def poll(self) -> Outcome | None:
        if not multiprocessing.connection.wait([self._pipe], 0):
            return None
        try:
            outcome = self._pipe.recv()
        except (EOFError, OSError):
            outcome = None
        self.is_idle = outcome is not None and outcome.result is True
        if not self.is_idle:
            self.close()
        return outcome or Outcome(RuntimeError(f"The process exited with code {self._process.exitcode}."))

    def stop(self) -> None:
        self._process.terminate()

    def close(self) -> None:
        """Waits for any work to end."""
        with contextlib.suppress(OSError):
            self._pipe.send(None)
        self._process.join()


Start = Callable[[Work, int], Handle]
"""Starts work in the numbered place, which no other work holds."""


def run_all(
    works: Iterable[Work], parallel: int, start: Start = lambda work, _: Process(work), tick: Work = lambda: None
) -> Iterator[tuple[int, Outcome]]:
    """Each work's index and outcome, as they end. The next is asked for only when a place is free.

    A signal lets the running ones save, and is then raised. `tick` is called again and again while they run.
    """
    waiting, stopping = enumerate(works), False
    running: dict[int, tuple[int, Handle]] = {}
    with deferred_signals() as stop:
        try:
            while True:
                while len(running) < parallel and not stop.signal and (item := next(waiting, None)):
                    place = next(place for place in range(parallel) if place not in running)
                    running[place] = item[0], start(item[1], place)
                if not running:
                    break
                if stop.signal and not stopping:
                    stopping = True
                    for _, handle in running.values():
                        handle.stop()
                time.sleep(0.05)
                tick()
                for place, (index, handle) in list(running.items()):
                    if outcome := handle.poll():
                        del running[place]
                        if not (outcome.error and stop.signal):
                            yield index, outcome
        finally:
            for _, handle in running.values():
                handle.stop()
    if stop.signal:
        raise stop.exception()
