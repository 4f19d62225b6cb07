"""Why a check has no answer. A doubt makes one case inconclusive, and an error ends the run with exit 2."""

from enum import Enum, auto
from traceback import format_exception, walk_tb
from typing import NamedTuple

from effectgate.launch import PACKAGE
from effectgate.model.trial import TrialName
from effectgate.model.verdicts import Gate

WATCH_NEEDS = "watch needs Linux, and Python 3.11 or later"


class Cause(Enum):
    # One trial can't be judged.
    TIMED_OUT = auto()
    DIED = auto()
    UNREADABLE = auto()
    MISSED_STATEMENT = auto()
    UNCLEAR_REPLY = auto()
    NOTHING_TO_COMPARE = auto()
    # The clean runs give nothing to compare a trial with.
    LATE_WRITE = auto()
    LATE_CALL = auto()
    VALUES_VARY = auto()
    ROWS_VARY = auto()
    ENDINGS_VARY = auto()
    STATEMENTS_VARY = auto()
    FIRST_RUNS_DIFFERED = auto()
    OTHER_DRIVER = auto()
    NO_STATEMENT = auto()
    UNSEEN_CHANGE = auto()
    NO_SUCCESS = auto()
    REJECTION_LOOKS_ACCEPTED = auto()
    # In a race.
    NO_PARTNER = auto()
    IMPORT_WRITES = auto()
    SPOILED_BY_BEFORE = auto()
    ENDLESS_RETRIES = auto()
    TOO_MANY_SCHEDULES = auto()
    # Under watch, a trial can't do what the test's real call does.
    GUARD = auto()
    TEMP_OR_ATTACHED = auto()
    CANNOT_REDIRECT = auto()
    CONNECTION_IN_USE = auto()
    LOST_THREAD = auto()
    PERHAPS_LOST_THREAD = auto()
    BACKGROUND_WRITE = auto()
    OVERLAPPING_CALL = auto()
    HIDDEN_COMMITS = auto()
    UNLIKE_THE_REAL_CALL = auto()
    COULD_NOT_RUN = auto()


class Doubt(NamedTuple):
    cause: Cause
    facts: tuple[object, ...] = ()  # in the order that the cause's words in report/advice.py take them
    gate: Gate = Gate.FAULTS
    trial: TrialName | None = None  # that shows it
    partner: str = ""  # in a race: the other caller's case
    is_of_the_repeat: bool = False  # with "retried": the second call has the problem

    def at(self, gate: Gate, trial: TrialName | None) -> "Doubt":
        return self._replace(gate=gate, trial=trial)


def because(cause: Cause, *facts: object) -> Doubt:
    return Doubt(cause, facts)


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
