"""Why something is inconclusive: a cause and its facts. report/advice.py has the words and the remedies."""

from enum import Enum, auto
from typing import NamedTuple

from effectgate.model.trial import TrialName
from effectgate.model.verdicts import Gate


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
