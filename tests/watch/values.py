"""Watched calls made of values."""

from effectgate.judge.known import accept
from effectgate.model.case import Case, Expected, Origin
from effectgate.model.finding import Result
from effectgate.model.outcome import HTTP, TYPE, CallSummary, Reading
from effectgate.model.statement import Place
from effectgate.watch.calls import POLICY, WatchedCall
from effectgate.watch.summary import report_on
from tests.values import BETWEEN, KILLED, OK, WRITE, history, judged

CASE = Case("test act", Expected.EITHER, Origin("act", "test", endpoint="POST /act"))
CALL = WatchedCall(CASE)
WROTE = CallSummary("HTTP 200", frozenset("t"))


def commit(*lines, function="app.py:act"):
    return WRITE._replace(place=Place(lines, function=function))


def swept(name, *torn_trials, endpoint=CASE.known_as, policy=POLICY, left=BETWEEN):
    """Each trial is given as the commits that it made."""
    case = CASE._replace(id=name, origin=CASE.origin._replace(endpoint=endpoint))
    made = history(*((KILLED._replace(statements=commits), left) for commits in torn_trials), case=case)
    result = accept(Result(case, made.clean, judged(made, policy)._replace(trials=9)), policy)
    return CALL._replace(case=case, tried=WROTE, pattern=name, result=result)


def blamed(*calls):
    findings = [f for result in report_on(calls, POLICY).results for f in result.judgement.findings]
    return [(f.evidence.committed[0].place.shown(9), list(f.also)) for f in findings]


def http(status, **more):
    """The outcome of a request. `more` are further keys of its reading."""
    value = {TYPE: HTTP, "status_code": status, "location": None, **more}
    return OK._replace(reply=value, reading=Reading(value, False if status >= 400 else None))
