"""Decide whether a watched call needs a sweep, and whether its trials behave as the real call does."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from typing import NamedTuple

from effectgate.model.case import Case
from effectgate.model.errors import Cause, Doubt, because
from effectgate.model.finding import Judgement, Result
from effectgate.model.outcome import CallSummary, Ending, Outcome
from effectgate.model.state import SCHEMA_TABLE, UNCHANGED
from effectgate.model.statement import ENDINGS, Statement, verb
from effectgate.model.trial import Trial
from effectgate.model.verdicts import Gate
from effectgate.watch.protocol import Unswept, ending_with

MANY = 2  # a loop that runs twice can tear wherever a longer one can


class WatchedCall(NamedTuple):
    """One call that a test has made."""

    case: Case
    tried: CallSummary | None = None  # in the first trial, if that got to its end
    pattern: Hashable = None  # None if it writes nothing
    result: Result | None = None  # None if it needed no sweep
    real: CallSummary | None = None

    @property
    def is_swept(self) -> bool:
        return self.result is not None and self.result.judgement.trials > 1

    def with_doubt(self, doubt: Doubt, first: Outcome | None = None) -> "WatchedCall":
        """The doubt replaces any findings, since they would rest on trials that can't be trusted."""
        clean = self.result.clean if self.result else Trial(first or Outcome(Ending.STOPPED), UNCHANGED, {})
        trials = self.result.judgement.trials if self.result else 1
        return self._replace(result=Result(self.case, clean, Judgement(Gate.FAULTS, trials, doubts=[doubt])))


def after_the_first_run(call: WatchedCall, first: Outcome, lost_threads: int) -> WatchedCall:
    """The call gets a result here only if it can't be swept."""
    if first.ended is Ending.TIMED_OUT and lost_threads:
        return call.with_doubt(because(Cause.PERHAPS_LOST_THREAD, first.timeout), first)
    if not (tried := first.summary):
        timed_out = f"timed out after {first.timeout:g} s (see --timeout)"
        how = timed_out if first.ended is Ending.TIMED_OUT else "ended with no reply"
        return call.with_doubt(because(Cause.UNLIKE_THE_REAL_CALL, how), first)
    if first.raised:
        tried = tried._replace(ending=ending_with(first.raised.names[0]))
    call = call._replace(tried=tried)
    return call.with_doubt(because(Cause.HIDDEN_COMMITS), first) if tried.is_unfinished else call


def doubt_before_the_sweep(first: Outcome, result: Result) -> Doubt | None:
    """Check a call after a clean gate. It must end as the `first` trial did, which the real call checks."""
    if result.clean.outcome.manner != first.manner:
        return because(Cause.ENDINGS_VARY)
    return next(iter(result.judgement.doubts), None)


def pattern_of(first: Trial, ignore: Collection[str]) -> Hashable:
    """Equal for calls that need only one sweep between them, and None for one that writes nothing.

    The lines count too: one caller of a transaction may swallow the error that another passes on.
    """
    statements = [statement for statement in first.outcome.statements if statement.on_disk]
    tables = {table for statement in statements if not statement.error for table in statement.writes}
    if not first.state.changes and not tables.difference(ignore, [SCHEMA_TABLE]):
        return None
    steps = Counter(_step_of(s) for s in statements if s.writes or verb(s.sql) in ENDINGS)
    changes = first.state.changes
    rows = {(part.name, *(min(side.total, MANY) for side in changes[part].sides)) for part in changes}
    return tuple((s, min(n, MANY)) for s, n in steps.items()), frozenset(rows), first.outcome.is_accepted


def after_the_real_call(call: WatchedCall, real: CallSummary, ignore: Collection[str]) -> WatchedCall:
    call, tables = call._replace(real=real), real.tables.difference(ignore)
    if not (tried := call.tried):  # no trial could be run, which is no loss if there was nothing to sweep
        return call if tables else call._replace(result=None)
    if not tables and call.pattern is None and not call.result:
        return call
    if tried.ending != real.ending:
        difference = f"ends with {tried.ending}, and the real call with {real.ending}"
    elif unseen := sorted(_shapes(tables) - _shapes(tried.tables)):
        difference = f"does not write to {', '.join(unseen)}, and the real call does"
    else:
        return call
    return call.with_doubt(because(Cause.UNLIKE_THE_REAL_CALL, difference))._replace(pattern=None)


def doubt_about(unswept: Unswept, ignore: Collection[str]) -> Doubt | None:
    if unswept.tables is None:
        return because(Cause.OVERLAPPING_CALL)
    tables = sorted(unswept.tables.difference(ignore))
    return because(Cause.BACKGROUND_WRITE, ", ".join(tables)) if tables else None


def _step_of(s: Statement) -> Hashable:
    return verb(s.sql), _shapes(s.writes), _shapes(s.commits), s.in_transaction, bool(s.error), s.place.route


def _shapes(tables: Iterable[str]) -> frozenset[str]:
    """Table names with their numbers left out, since a table that is rebuilt may get a random name."""
    return frozenset(re.sub(r"[0-9a-f]*\d[0-9a-f]*", "#", table) for table in tables)
