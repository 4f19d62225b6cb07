"""Why a check has no answer. A doubt makes one case inconclusive, and an error ends the run with exit 2."""

from enum import Enum
from traceback import format_exception, walk_tb
from typing import NamedTuple

from effectgate.launch import PACKAGE
from effectgate.model.trial import TrialName
from effectgate.model.verdicts import Gate

Cause = Enum(
    "Cause",
    # One trial can't be judged.
    "TIMED_OUT DIED UNREADABLE MISSED_STATEMENT UNCLEAR_REPLY NOTHING_TO_COMPARE "
    # The clean runs give nothing to compare a trial with.
    "LATE_WRITE LATE_CALL VALUES_VARY ROWS_VARY ENDINGS_VARY STATEMENTS_VARY FIRST_RUNS_DIFFERED "
    "OTHER_DRIVER NO_STATEMENT UNSEEN_CHANGE NO_SUCCESS REJECTION_LOOKS_ACCEPTED "
    # In a race.
    "NO_PARTNER IMPORT_WRITES SPOILED_BY_BEFORE ENDLESS_RETRIES TOO_MANY_SCHEDULES "
    # Under watch, a trial can't do what the test's real call does.
    "GUARD TEMP_OR_ATTACHED CANNOT_REDIRECT CONNECTION_IN_USE LOST_THREAD PERHAPS_LOST_THREAD "
    "BACKGROUND_WRITE OVERLAPPING_CALL HIDDEN_COMMITS UNLIKE_THE_REAL_CALL SERVER_DRIVER COULD_NOT_RUN",
)


# The word by which watch reports a cause, and by which a known file accepts it. The rest are "other".
WORDS = {
    "unclear": [Cause.UNCLEAR_REPLY],
    "guard": [Cause.GUARD],
    "temp-or-attach": [Cause.TEMP_OR_ATTACHED],
    "fixture": [Cause.HIDDEN_COMMITS],
    "differs": [Cause.UNLIKE_THE_REAL_CALL],
    "driver": [Cause.OTHER_DRIVER, Cause.CANNOT_REDIRECT, Cause.SERVER_DRIVER],
    "thread": [Cause.LATE_WRITE, Cause.LATE_CALL, Cause.CONNECTION_IN_USE, Cause.LOST_THREAD],
}
WORDS["thread"] += [Cause.PERHAPS_LOST_THREAD, Cause.BACKGROUND_WRITE, Cause.OVERLAPPING_CALL]

WATCH_NEEDS = "watch needs Linux, and Python 3.11 or later"


class Doubt(NamedTuple):
    cause: Cause
    facts: tuple[object, ...] = ()  # in the order that the cause's words in report/advice.py take them
    gate: Gate = Gate.FAULTS
    trial: TrialName | None = None  # that shows it
    partner: str = ""  # in a race: the other caller's case
    is_of_the_repeat: bool = False  # with "retried": the second call has the problem
    known: str | None = None  # under watch: the reason why it is accepted

    @property
    def word(self) -> str:
        return next((word for word, causes in WORDS.items() if self.cause in causes), "other")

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
