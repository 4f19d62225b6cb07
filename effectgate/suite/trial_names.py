"""Read the trial's name that --only is given."""

import re
from urllib.parse import unquote

from effectgate.model.errors import CannotRun
from effectgate.model.faults import KINDS, Kind
from effectgate.model.policy import Policy
from effectgate.model.trial import CALLERS, Clean, Faulted, Raced, Schedule, TrialName
from effectgate.model.verdicts import Gate
from effectgate.suite.reader import Suite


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


def _fault(text: str) -> tuple[Kind, bool]:
    faults = [(kind, False) for kind in KINDS] + [(kind, True) for kind in KINDS if kind.can_be_held]
    named = {kind.spelled(held): (kind, held) for kind, held in faults}
    if text not in named:
        raise CannotRun(f"--only: there is no fault {text!r}; choose from: {', '.join(named)}")
    return named[text]


def _schedule(text: str) -> Schedule:
    if not re.fullmatch(r"[AB](\.[1-9][0-9]{0,8})*", text):
        raise CannotRun(f"--only: there is no schedule {text!r}; one looks like A.2 or B.1.7")
    first, *points = text.split(".")
    return Schedule(CALLERS.index(first), tuple(map(int, points)))


def _unescaped(text: str) -> str:
    try:
        return unquote(text, errors="surrogatepass")
    except UnicodeError:
        raise no_such_trial(text) from None


def replaying(name: TrialName, suite: Suite, gate: Gate) -> Policy:
    """The policy that runs just this trial, with the clean runs that judge it."""
    ids = {name.case, name.partner} if isinstance(name, Raced) else {name.case}
    if not ids <= {case.id for case in suite.cases}:
        raise no_such_trial(str(name))
    if not isinstance(name, Clean):
        gate = Gate.RACES if isinstance(name, Raced) else Gate.FAULTS
    elif gate is not Gate.RESPONSE:
        gate = Gate.EFFECTS
    return suite.policy._replace(gate=gate, selected=ids, only=name)
