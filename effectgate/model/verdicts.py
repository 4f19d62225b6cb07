"""The gates and the verdicts. Each value is the word that users read and write."""

from enum import Enum


class Word(Enum):
    def __str__(self) -> str:
        return str(self.value)


class Gate(Word):
    RESPONSE = "response"
    EFFECTS = "effects"
    FAULTS = "faults"
    RACES = "races"

    def includes(self, other: "Gate") -> bool:
        """Each gate includes all the gates before it."""
        return list(Gate).index(self) >= list(Gate).index(other)


class Verdict(Word):
    WRONG_RESPONSE = "wrong-response"
    WRONG_STATE = "wrong-state"
    TORN = "torn"
    LOST = "lost"
    APPLIED = "applied"
    LEFT_OPEN = "left-open"
    CORRUPT = "corrupt"
    ESCAPED = "escaped"
    REPEATED = "repeated"
    RACE = "race"
    STALE_KNOWN = "stale-known"


class Status(Word):
    PASSED = "passed"
    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"


# The gate that a case must get through before a known finding with this verdict counts as gone.
VERDICT_GATES: dict[Verdict, Gate] = {v: Gate.FAULTS for v in Verdict if v is not Verdict.STALE_KNOWN}
VERDICT_GATES |= {Verdict.WRONG_RESPONSE: Gate.RESPONSE, Verdict.WRONG_STATE: Gate.EFFECTS}
VERDICT_GATES |= {Verdict.RACE: Gate.RACES}
