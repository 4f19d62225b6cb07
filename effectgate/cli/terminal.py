"""How the command behaves at a terminal: errors, progress, Ctrl-C and control characters."""

import io
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from effectgate.model.errors import CannotRun
from effectgate.model.trial import TrialName
from effectgate.report.phrases import counted, explanation, printable

LOG_INTERVAL = 30  # seconds between lines of progress, where there is no terminal to redraw
STOPS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Progress:
    """Counts and times the trials, and says on stderr how far the run is."""

    def __init__(self, is_shown: bool = True) -> None:
        self.trials, self.doing = 0, "now the setup and the first calls"
        # By case. Trials overlap, so each trial's time counts from the end of the trial before it.
        self.seconds: dict[str, float] = {}
        self.began = self.last_tick = time.monotonic()
        self.lock, self.closed = threading.Lock(), threading.Event()
        # A thread, since one trial or the setup may take long.
        show = self._redraw if sys.stderr.isatty() else self._log
        self.thread = threading.Thread(target=show if is_shown else None, daemon=True)
        self.thread.start()

    def tick(self, name: TrialName) -> None:
        with self.lock:
            self.trials, self.doing = self.trials + 1, f"now {name}"
            now = time.monotonic()
            self.seconds[name.case] = self.seconds.get(name.case, 0) + now - self.last_tick
            self.last_tick = now

    def close(self) -> None:
        self.closed.set()
        self.thread.join()

    def _line(self) -> str:
        return f"{time.monotonic() - self.began:.0f} s, {counted(self.trials, 'trial')}, {self.doing}"

    def _log(self) -> None:
        while not self.closed.wait(LOG_INTERVAL):
            print(f"progress: {self._line()}", file=sys.stderr, flush=True)

    def _redraw(self) -> None:
        line = ""
        while not self.closed.wait(0.1 if line else 1):
            line = f"{self._line():{len(line)}.70}"
            print(f"\r{line}", end="\r", file=sys.stderr, flush=True)
        if line:
            print(" " * len(line), end="\r", file=sys.stderr, flush=True)


@contextmanager
def interruptible() -> Iterator[None]:
    """Treat SIGTERM and SIGHUP as Ctrl-C. A second signal is ignored, so that the clean-up can finish."""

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


def complain(error: CannotRun, shows_all: bool) -> list[str]:
    """Print why the run could not go on, and return those lines. The first is the reason."""
    lines = [str(error), *explanation(error.traceback, error.printed, shows_all)]
    print("error:", "\n".join(map(printable, lines)), file=sys.stderr)
    return lines
