"""Turns a request to stop into a flag that the loop reads between iterations."""

import contextlib
import dataclasses
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any


@dataclasses.dataclass
class StopRequest:
    signal: "signal.Signals | None" = None

    def exception(self) -> BaseException:
        """What the signal would have caused, for once the run is saved."""
        assert self.signal is not None
        return KeyboardInterrupt() if self.signal == signal.SIGINT else SystemExit(128 + self.signal)


@contextlib.contextmanager
def deferred_signals() -> Iterator[StopRequest]:
    """A second Ctrl-C gets whatever a first one would have got outside."""
    request = StopRequest()

    def note(number: int, _: Any) -> None:
        request.signal = request.signal or signal.Signals(number)
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, previous[signal.SIGINT] or signal.SIG_DFL)
            os.write(2, b"\nSaving, then stopping. Press Ctrl-C again to stop at once.\n")

    names = ("SIGINT", "SIGTERM", "SIGUSR2") if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, note) for name in names if (number := getattr(signal, name, None))}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
