"""Decide of each watched call whether it needs a sweep, and whether its trials stand for the real call."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from typing import NamedTuple

from effectgate.model.case import ANY_REPLY, Case
from effectgate.model.finding import Doubt, Judgement, Result
from effectgate.model.outcome import CallSummary, Ending, Outcome
from effectgate.model.state import SCHEMA_TABLE, UNCHANGED
from effectgate.model.statement import ENDINGS, verb
from effectgate.model.trial import Trial
from effectgate.model.verdicts import Cause, Gate
from effectgate.watch.protocol import HIDDEN_COMMITS, LOST_THREAD, RunningTest, Unswept, ending_with

MANY = 2  # a loop that runs twice can tear wherever a longer one can


class WatchedCall(NamedTuple):
    """One call that a test has made."""

    test: RunningTest
    label: str
    name: str  # as a case
    tried: CallSummary | None = None  # in the first clean run, if that got to its end
    pattern: Hashable = None  # None if it writes nothing
    result: Result | None = None  # None if it needed no sweep
    real: CallSummary | None = None

    @property
    def is_swept(self) -> bool:
        return self.result is not None and self.result.judgement.trials > 1

    def as_a_case(self, positive: bool) -> Case:
        return Case(self.name, positive, {}, {}, ANY_REPLY, None, None)

    def with_doubt(self, reason: str, cause: Cause, first: Outcome | None = None) -> "WatchedCall":
        """In place of any findings, which would rest on a trial that is no standard."""
        case = self.as_a_case(positive=True)
        clean = self.result.clean if self.result else Trial(first or Outcome(Ending.STOPPED), UNCHANGED, {})
        trials = self.result.judgement.trials if self.result else 1
        doubts = [Doubt(Gate.FAULTS, reason, cause=cause)]
        return self._replace(result=Result(case, clean, Judgement(Gate.FAULTS, trials, doubts=doubts)))


def after_the_first_run(visit: WatchedCall, first: Outcome, lost_threads: int) -> WatchedCall:
    """With a result, if the call can't be swept."""
    if first.ended is Ending.TIMED_OUT and lost_threads:
        return visit.with_doubt(
            f"it timed out after {first.timeout:g} s; perhaps {LOST_THREAD}", Cause.THREAD, first
        )
    if first.ended is Ending.TIMED_OUT:
        return visit.with_doubt(
            f"a trial timed out after {first.timeout:g} s; raise --timeout", Cause.DIFFERS, first
        )
    if not (tried := first.summary):
        return visit.with_doubt("the process of a clean trial ended with no reply", Cause.DIFFERS, first)
    if first.raised:
        tried = tried._replace(ending=ending_with(first.raised.names[0]))
    visit = visit._replace(tried=tried)
    return visit.with_doubt(HIDDEN_COMMITS, Cause.FIXTURE, first) if tried.is_unfinished else visit


def is_a_success(first: Outcome) -> bool:
    return first.ended is Ending.RETURNED and first.reading.claims_success is not False


def pattern_of(first: Trial, ignore: Collection[str]) -> Hashable:
    """Equal for calls that need only one sweep between them, and None for one that writes nothing.

    The lines count too: one caller of a transaction may swallow the error that another passes on.
    """
    statements = [statement for statement in first.outcome.statements if statement.on_disk]
    tables = {table for statement in statements if not statement.error for table in statement.writes}
    if not first.state.changes and not tables.difference(ignore, [SCHEMA_TABLE]):
        return None
    steps = Counter(
        (
            verb(s.sql),
            _shapes(s.writes),
            _shapes(s.commits),
            s.in_transaction,
            bool(s.error),
            s.place.lines,
            s.place.application,
        )
        for s in statements
        if s.writes or verb(s.sql) in ENDINGS
    )
    rows = {
        (part.name, min(change.removed.total, MANY), min(change.added.total, MANY))
        for part, change in first.state.changes.items()
    }
    return (
        tuple((step, min(times, MANY)) for step, times in steps.items()),
        frozenset(rows),
        is_a_success(first.outcome),
    )


def after_the_real_call(visit: WatchedCall, real: CallSummary, ignore: Collection[str]) -> WatchedCall:
    visit, tables = visit._replace(real=real), real.tables.difference(ignore)
    if not (tried := visit.tried):  # no trial could be run, which is no loss if there was nothing to sweep
        return visit if tables else visit._replace(result=None)
    if not tables and visit.pattern is None and not visit.result:
        return visit
    if tried.ending != real.ending:
        difference = f"ends with {tried.ending}, and the real call with {real.ending}"
    elif unseen := sorted(_shapes(tables) - _shapes(tried.tables)):
        difference = f"does not write to {', '.join(unseen)}, and the real call does"
    else:
        return visit
    reason = f"a clean trial {difference}; it may need a thread, a socket or a process of the test's"
    return visit.with_doubt(reason, Cause.DIFFERS)._replace(pattern=None)


def doubt_about(unswept: Unswept, ignore: Collection[str]) -> str | None:
    if unswept.tables is None:
        return "it overlaps another call, and only one at a time is swept; check two callers with a suite"
    if tables := sorted(unswept.tables.difference(ignore)):
        return (
            f"this thread or task wrote to {', '.join(tables)}, perhaps to finish a call's work; "
            "name what it calls with --function, or leave the table out with --ignore"
        )
    return None


def _shapes(tables: Iterable[str]) -> frozenset[str]:
    """Their names, less any number: a table that is rebuilt may get a random name meanwhile."""
    return frozenset(re.sub(r"[0-9a-f]*\d[0-9a-f]*", "#", table) for table in tables)
