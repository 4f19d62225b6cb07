"""Send all that the user's code prints or logs to stderr, which the main process reads."""

import functools
import importlib
import io
import os
import sys
from contextlib import suppress
from traceback import format_exception
from typing import Any

from effectgate.launch import PACKAGE
from effectgate.worker.patch.functions import wrap_in

NEW_CALL = b"\0effectgate: a new call\0"
HIDDEN_FILES = (os.path.join(PACKAGE, "worker", ""), importlib.__file__, "<frozen importlib.")

_open = os.open  # before a test can mock it


class _Stderr(io.FileIO):
    writes = 0
    is_read = True

    def write(self, data: Any) -> int:
        _Stderr.writes += 1
        return super().write(data)


def install() -> None:
    silence(0)
    os.dup2(2, 1)
    # With no buffer, so that a kill loses nothing.
    raw = _Stderr(2, "w", closefd=False)
    sys.stdout = sys.stderr = io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)
    wrap_in("logging", "Logger.callHandlers", _print_the_record)


def stop() -> None:
    _Stderr.is_read = False
    silence(1, 2)


def without_a_faults_traceback(format_exception: Any, formatter: object, about: Any) -> Any:
    """Formatting it for a log that nobody reads may take longer than the rest of a trial."""
    is_unread = not _Stderr.is_read and type(about[1]).__name__ == "OperationalError"
    return "OperationalError" if is_unread else format_exception(formatter, about)


def silence(*descriptors: int) -> None:
    for descriptor in descriptors:
        os.dup2(null(), descriptor)


@functools.cache
def null() -> int:
    """Opened once, since the guards would check its path in every trial."""
    return _open(os.devnull, os.O_RDWR)


def show(text: str, error: BaseException | None = None) -> None:
    """Print what the code has kept to itself. This avoids sys.stderr, which the code may have replaced."""
    if not _Stderr.is_read:
        return
    with suppress(OSError):
        os.write(2, text.encode("utf-8", "backslashreplace"))
    if error is not None:
        show(traceback_of(error))


def traceback_of(error: BaseException) -> str:
    """Format an error with its causes, leaving out our own frames."""
    hidden = tuple(f'  File "{file}' for file in HIDDEN_FILES)
    return "".join(part for part in format_exception(error) if not part.startswith(hidden))


def _print_the_record(call_handlers: Any, logger: Any, record: Any) -> None:
    """An application often sends its errors to a file, or to a handler that drops them."""
    writes = _Stderr.writes
    call_handlers(logger, record)
    if _Stderr.is_read and _Stderr.writes == writes:
        with suppress(Exception):  # logging lets a malformed record pass too
            error = record.exc_info[1] if record.exc_info else None
            show(f"{record.levelname} {record.name}: {_message(record)}\n", error)


def _message(record: Any) -> str:
    """A log record's text. We don't format an object ourselves, since its repr can run statements."""
    if hasattr(record, "message"):
        return str(record.message)
    arguments = record.args.values() if isinstance(record.args, dict) else record.args or ()
    if all(isinstance(part, (str, int, float, BaseException)) for part in (record.msg, *arguments)):
        return str(record.getMessage())
    return record.msg if type(record.msg) is str else type(record.msg).__name__
