"""Runs functions in processes of their own, a few at a time."""

import multiprocessing.connection
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cloudpickle
import loky.backend

from canter.core.errors import CanterError
from canter.experiment.signals import deferred_signals


def _work(pipe: Any, function: bytes) -> None:
    if hasattr(os, "setpgid"):
        os.setpgid(0, 0)  # a terminal's Ctrl-C then reaches only the parent, which passes it on once

    def stop_with_parent(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=stop_with_parent, args=(os.getppid(),), daemon=True).start()
    try:
        pipe.send((None, cloudpickle.loads(function)()))
    except Exception as error:
        pipe.send((error if type(error) is CanterError else RuntimeError(traceback.format_exc()), None))


def run_in_processes(
    functions: Sequence[Callable[[], Any]], parallel: int
) -> Iterator[tuple[int, Exception | None, Any]]:
    """Each function's index with its error or its result, as they end.

    A signal lets the running ones save, and is then raised.
    """
    context, waiting = loky.backend.get_context("loky"), list(enumerate(functions))
    running: dict[Any, tuple[int, Any]] = {}
    passed_on = False
    with deferred_signals() as stop:
        try:
            while running or (waiting and not stop.signal):
                while waiting and len(running) < parallel and not stop.signal:
                    (index, function), (ours, theirs) = waiting.pop(0), context.Pipe()
                    process = context.Process(target=_work, args=(theirs, cloudpickle.dumps(function)))
                    process.start()
                    theirs.close()
                    running[ours] = index, process
                if stop.signal and not passed_on:
                    passed_on = True
                    for _, process in running.values():
                        process.terminate()
                ready: list[Any] = multiprocessing.connection.wait(list(running), 0.2)
                for pipe in ready:
                    index, process = running.pop(pipe)
                    try:
                        error, result = pipe.recv()
                    except EOFError:
                        process.join()
                        error, result = RuntimeError(f"The process exited with code {process.exitcode}."), None
                    process.join()
                    if not (error and stop.signal):
                        yield index, error, result
        finally:
            for _, process in running.values():
                process.terminate()
    if stop.signal:
        raise stop.exception()
