"""A trial's name, which a report prints and --only reads."""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

from effectgate.errors import CannotRun
from effectgate.worker.faults import KINDS, Kind

CALLERS = "AB"


class Schedule(NamedTuple):
    first: int
    preemptions: tuple[int, ...] = ()  # after how many statements, in all, the turn is taken away

    def __str__(self) -> str:
        return ".".join([CALLERS[self.first], *map(str, self.preemptions)])


class Clean(NamedTuple):
    case: str

    def __str__(self) -> str:
        return f"{_escaped(self.case)}/clean"


class Faulted(NamedTuple):
    case: str
    kind: Kind
    held: bool
    statement: int

    def __str__(self) -> str:
        return f"{_escaped(self.case)}/{_fault_name(self.kind, self.held)}/{self.statement}"


class Raced(NamedTuple):
    case: str
    partner: str
    schedule: Schedule

    def __str__(self) -> str:
        return f"{_escaped(self.case)}/race/{_escaped(self.partner)}/{self.schedule}"


TrialName = Clean | Faulted | Raced


def parse(text: str) -> TrialName:
    match text.split("/"):
        case [case, "clean"]:
            return Clean(_unescaped(case))
        case [case, "race", partner, schedule]:
            return Raced(_unescaped(case), _unescaped(partner), _schedule(schedule))
        case [case, fault, statement] if re.fullmatch("[1-9][0-9]{0,8}", statement):
            return Faulted(_unescaped(case), *_fault(fault), int(statement))
    raise no_such_trial(text)


def no_such_trial(text: str) -> CannotRun:
    remedy = "copy the name from a report, such as CASE/clean or CASE/error/3"
    return CannotRun(f"--only: there is no trial {text!r}; {remedy}")


def _fault_name(kind: Kind, held: bool) -> str:
    return f"{kind.name}-held" if held else kind.name


def _fault(text: str) -> tuple[Kind, bool]:
    faults = [(kind, False) for kind in KINDS] + [(kind, True) for kind in KINDS if kind.can_be_held]
    named = {_fault_name(*fault): fault for fault in faults}
    if text not in named:
        raise CannotRun(f"--only: there is no fault {text!r}; choose from: {', '.join(named)}")
    return named[text]


def _schedule(text: str) -> Schedule:
    if not re.fullmatch(r"[AB](\.[1-9][0-9]{0,8})*", text):
        raise CannotRun(f"--only: there is no schedule {text!r}; one looks like A.2 or B.1.7")
    first, *points = text.split(".")
    return Schedule(CALLERS.index(first), tuple(map(int, points)))


def _escaped(case: str) -> str:
    """So that a name can be printed, pasted and split again, whatever the id holds."""
    return "".join(
        c if c.isprintable() and c not in "%/" else quote(c, "", errors="surrogatepass") for c in case
    )


def _unescaped(text: str) -> str:
    try:
        return unquote(text, errors="surrogatepass")
    except UnicodeError:
        raise no_such_trial(text) from None
