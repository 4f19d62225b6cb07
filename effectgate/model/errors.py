"""What ends a run with exit 2."""

from traceback import format_exception, walk_tb

from effectgate.launch import PACKAGE
from effectgate.model.doubt import Cause, Doubt, because

WATCH_NEEDS = "watch needs Linux, and Python 3.11 or later"


class CannotRun(Exception):
    """Its text is one line, with the cause and the remedy. Under watch it may end just one call's check."""

    def __init__(self, reason: str, traceback: str = "", printed: str = "", doubt: Doubt | None = None):
        super().__init__(reason)
        self.traceback, self.printed = traceback, printed
        self.doubt = doubt or because(Cause.COULD_NOT_RUN, reason)  # what watch reports for that call


def inconclusive(doubt: Doubt) -> CannotRun:
    """Raise this to give up on one watched call."""
    return CannotRun(doubt.cause.name, doubt=doubt)


def own_fault(error: Exception) -> CannotRun:
    return CannotRun(own_fault_in_one_line(error), "".join(format_exception(error)))


def own_fault_in_one_line(error: Exception) -> str:
    """Name our innermost line, since watch shows no traceback. Read no file: `open` may be mocked."""
    reason = f"a fault in effectgate itself: {type(error).__name__}: {error}"
    frames = [(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)]
    for file, line in reversed(frames):
        if file.startswith(PACKAGE):
            return f"{reason} (at effectgate{file.removeprefix(PACKAGE)}:{line})"
    return reason


def no_room(cause: object) -> CannotRun:
    remedy = "free some space, or set TMPDIR to another"
    return CannotRun(f"the temporary folder can't be written to ({cause}); {remedy}")
