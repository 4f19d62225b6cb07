"""How the command behaves at a terminal: errors, progress, Ctrl-C, and text that stays text."""

import io
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from effectgate.errors import CannotRun, own_fault
from effectgate.report.phrases import explanation, printable
from effectgate.trials.names import TrialName

STOPS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Progress:
    """Counts and times the trials, and shows a line on a terminal once a run has lasted a second."""

    def __init__(self) -> None:
        self.trials, self.width = 0, 0
        self.next_update = time.monotonic() + 1 if sys.stderr.isatty() else math.inf
        # By case. Trials overlap, so each counts from the last one's end.
        self.seconds: dict[str, float] = {}
        self.last_tick = time.monotonic()
        self.lock = threading.Lock()

    def tick(self, name: TrialName) -> None:
        with self.lock:
            self.trials += 1
            now = time.monotonic()
            self.seconds[name.case] = self.seconds.get(name.case, 0) + now - self.last_tick
            self.last_tick = now
            if now >= self.next_update:
                self.next_update = now + 0.1
                self._show(f"{self.trials} trials, now {name}"[:70])

    def close(self) -> None:
        if self.width:
            self._show("")

    def _show(self, line: str) -> None:
        print(f"\r{line:{self.width}}", end="\r", file=sys.stderr, flush=True)
        self.width = len(line)


@contextmanager
def interruptible() -> Iterator[None]:
    """Make every request to stop a Ctrl-C, and let no second one cut the clean-up short."""

    def interrupt(*_: object) -> NoReturn:
        for stop in STOPS:
            signal.signal(stop, signal.SIG_IGN)
        raise KeyboardInterrupt

    handlers = {stop: signal.getsignal(stop) for stop in STOPS}
    for stop, handler in handlers.items():
        if stop == signal.SIGINT or handler != signal.SIG_IGN:  # as under nohup
            signal.signal(stop, interrupt)
    try:
        yield
    finally:
        for stop, handler in handlers.items():
            signal.signal(stop, handler)


def wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def show(text: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", newline="\n")
    try:
        print(text, flush=True)
    except BrokenPipeError:  # as under `| head`; the exit status still counts
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def complain(error: Exception, shows_all: bool) -> list[str]:
    """Print why the run could not go on. The lines are returned too, the reason first."""
    if not isinstance(error, CannotRun):
        error = CannotRun(str(error)) if isinstance(error, OSError) else own_fault(error)
    lines = [str(error), *explanation(error.traceback, error.printed, shows_all)]
    print("error:", "\n".join(map(printable, lines)), file=sys.stderr)
    return lines
