"""Watched calls made of values."""

from effectgate.model.case import Case, Expected, Origin
from effectgate.model.finding import Result
from effectgate.model.outcome import CallSummary
from effectgate.model.statement import Place
from effectgate.watch.calls import WatchedCall
from effectgate.watch.session import POLICY
from effectgate.watch.summary import report_on
from tests.values import BETWEEN, KILLED, WRITE, history, judged

CASE = Case("test act", Expected.EITHER, Origin("act", "test"))
CALL = WatchedCall(CASE)
WROTE = CallSummary("HTTP 200", frozenset("t"))


def commit(*lines):
    return WRITE._replace(place=Place(lines))


def swept(name, *torn_trials):
    """Each trial is given as the commits that it made."""
    case = CASE._replace(id=name)
    made = history(*((KILLED._replace(statements=commits), BETWEEN) for commits in torn_trials), case=case)
    result = Result(case, made.clean, judged(made, POLICY)._replace(trials=9))
    return CALL._replace(case=case, tried=WROTE, pattern=name, result=result)


def blamed(*calls):
    findings = [f for result in report_on(calls, POLICY).results for f in result.judgement.findings]
    return [(f.evidence.committed[0].place.shown(9), list(f.also)) for f in findings]
