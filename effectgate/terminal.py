"""How the kit's commands behave at a terminal: errors, Ctrl-C, and text that stays text."""

import argparse
import functools
import io
import math
import os
import signal
import sys
import threading
import time
from typing import NoReturn

from effectgate.values import CannotRun, kit_fault


class Parser(argparse.ArgumentParser):
    """Its help starts with examples, and its errors are one line."""

    def __init__(self, program: str, examples: str, epilog: str) -> None:
        # Without a width, argparse imports shutil to ask for one, on every run.
        layout = functools.partial(argparse.RawDescriptionHelpFormatter, width=88)
        super().__init__(program, epilog=epilog, formatter_class=layout, allow_abbrev=False)
        self.examples = examples

    def format_help(self) -> str:
        return f"{self.examples.format(self.prog)}\n{super().format_help()}"

    def error(self, message: str) -> NoReturn:
        raise CannotRun(f"{message}; see --help")


class Progress:
    """One line on a terminal's stderr, once a run has lasted a second."""

    def __init__(self) -> None:
        self.trials, self.width = 0, 0
        self.due = time.monotonic() + 1 if sys.stderr.isatty() else float("inf")
        self.lock = threading.Lock()

    def tick(self, name: str) -> None:
        with self.lock:
            self.trials += 1
            if time.monotonic() >= self.due:
                self.due = time.monotonic() + 0.1
                self._show(f"{self.trials} trials, now {name}"[:70])

    def clear(self) -> None:
        if self.width:
            self._show("")

    def _show(self, line: str) -> None:
        print(f"\r{line:{self.width}}", end="\r", file=sys.stderr, flush=True)
        self.width = len(line)


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be a number above 0, not {text}")
    return float(text)


def require_unused(folder: str, flag: str) -> None:
    if os.path.lexists(folder) and not (os.path.isdir(folder) and not os.listdir(folder)):
        raise CannotRun(f"{folder} exists and is not an empty folder; choose another with {flag} DIR")


def prepare() -> None:
    """Make every request to stop a Ctrl-C, and let no second one cut the clean-up short."""
    stops = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]

    def interrupt(*_: object) -> NoReturn:
        for stop in stops:
            signal.signal(stop, signal.SIG_IGN)
        raise KeyboardInterrupt

    for stop in stops:
        if stop == signal.SIGINT or signal.getsignal(stop) != signal.SIG_IGN:  # as under nohup
            signal.signal(stop, interrupt)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", newline="\n")


def printable(text: str) -> str:
    """One line, with no control character that a terminal or XML would act on."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def show(text: str) -> None:
    try:
        print(text, flush=True)
    except BrokenPipeError:  # as under `| head`; the exit status still counts
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def leave(status: int) -> NoReturn:
    """Exit without taking the interpreter apart, which is a tenth of a short run."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def complain(error: Exception) -> str:
    reason = str(error)
    if not isinstance(error, (CannotRun, OSError)):
        reason = kit_fault(error)
    print(f"error: {printable(reason)}", file=sys.stderr)
    return reason
