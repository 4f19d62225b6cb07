"""How the command behaves at a terminal: errors, progress, Ctrl-C and control characters."""

import io
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from effectgate.model import errors, trial
from effectgate.report.phrases import counted, explanation, printable

LOG_INTERVAL = 30  # seconds between lines of progress, where there is no terminal to redraw
# Save the cursor, clear the rest of its line, write there without wrapping, and put the cursor back.
AFTER_THE_CURSOR = "\0337\033[K\033[?7l {}\033[?7h\0338"
COLOURS = {"pass": 32, "FAIL": 31, "KNOWN": 33, "INCONCLUSIVE": 33}
STOPS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Progress:
    """Counts and times the trials, and says on stderr how far the run is."""

    def __init__(self, is_beside_tests: bool) -> None:
        self.is_beside_tests, self.trials, self.drawn = is_beside_tests, 0, ""
        self.doing = "" if is_beside_tests else "the setup and the first calls"  # empty while the tests run
        # By case. Trials overlap, so each trial's time counts from the end of the trial before it.
        self.seconds: dict[str, float] = {}
        self.began = self.last_tick = time.monotonic()
        self.lock, self.closed = threading.Lock(), threading.Event()
        # A thread, since one trial or the setup may take long.
        self.thread = threading.Thread(target=self._redraw if sys.stderr.isatty() else self._log, daemon=True)
        self.thread.start()

    def tick(self, name: trial.TrialName | None) -> None:
        """None says that the tests go on, and may print."""
        with self.lock:
            now = time.monotonic()
            if name:
                # Under watch, a name goes on with the test's parameters and the URL, which may be secret.
                self.doing = re.split(r"[\[ ]", name.case)[0] if self.is_beside_tests else str(name)
                self.trials += 1
                self.seconds[name.case] = self.seconds.get(name.case, 0) + now - self.last_tick
            else:
                self.doing = ""
                self._draw("")
            self.last_tick = now

    def close(self) -> None:
        self.closed.set()
        self.thread.join()
        self._draw("")

    def _line(self) -> str:
        seconds, doing = time.monotonic() - self.began, printable(self.doing) or "the tests"
        return f"{seconds:.0f} s, {counted(self.trials, 'trial')}, now {doing}"

    def _log(self) -> None:
        while not self.closed.wait(LOG_INTERVAL):
            print(f"progress: {self._line()}", file=sys.stderr, flush=True)

    def _redraw(self) -> None:
        self.closed.wait(0.9)
        while not self.closed.wait(0.1):
            with self.lock:
                self._draw(self._line()[:70] if self.doing else "")

    def _draw(self, line: str) -> None:
        if line or self.drawn:
            template = AFTER_THE_CURSOR if self.is_beside_tests else "\r{}\r"
            print(template.format(line.ljust(len(self.drawn))), end="", file=sys.stderr, flush=True)
        self.drawn = line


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


def as_text(lines: Iterable[str]) -> str:
    """No control character of the user's gets through. On a terminal, each result's word is coloured."""
    has_colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"

    def coloured(line: str) -> str:
        word, space, rest = line.partition(" ")
        return f"\033[{COLOURS[word]}m{word}\033[0m{space}{rest}" if has_colour and word in COLOURS else line

    return "\n".join(coloured(printable(line)) for line in lines)


def show(text: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", newline="\n")
    try:
        print(text, flush=True)
    except BrokenPipeError:  # as under `| head`; the exit status still counts
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def complain(error: errors.CannotRun, shows_all: bool) -> list[str]:
    """Print why the run could not go on, and return those lines. The first is the reason."""
    lines = [str(error), *explanation(error.traceback, error.printed, shows_all)]
    print("error:", "\n".join(map(printable, lines)), file=sys.stderr)
    return lines
