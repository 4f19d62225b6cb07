"""Decide whether a watched call needs a sweep, whether its trials are like it, and what fails the run."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from effectgate.judge.blame import kept_writes
from effectgate.judge.replies import is_accepted
from effectgate.model import policy, state
from effectgate.model.case import Case
from effectgate.model.errors import Cause, Doubt, because
from effectgate.model.finding import Judgement, Result
from effectgate.model.outcome import CallSummary, Ending, Outcome, is_exit, is_http
from effectgate.model.state import SCHEMA_TABLE, UNCHANGED, steady
from effectgate.model.statement import ENDINGS, Frame, Statement, verb
from effectgate.model.trial import Trial
from effectgate.model.verdicts import Gate, Verdict
from effectgate.watch.protocol import Unswept

MANY = 2  # a loop that runs twice can tear wherever a longer one can
METHOD_NOT_ALLOWED = 405


class WatchedCall(NamedTuple):  # one call that a test has made
    case: Case
    tried: CallSummary | None = None  # in the first trial, if that got to its end
    pattern: Hashable = None  # None if it writes nothing
    result: Result | None = None  # None if it needed no sweep
    real: CallSummary | None = None
    routes: frozenset[Hashable] = frozenset()  # of its statements
    calling_function: str = ""  # the project's own function, if one has made the call and not a test

    @property
    def is_part_of_its_caller(self) -> bool:
        """Whether its writes are left to a transaction of the application's, which no trial of it can end."""
        causes = [doubt.cause for doubt in self.result.judgement.doubts] if self.result else []
        return bool(self.calling_function) and Cause.HIDDEN_COMMITS in causes

    def from_origin(self, **facts: Any) -> "WatchedCall":
        case = self.case._replace(origin=self.case.origin._replace(**facts))
        return self._replace(case=case, result=self.result and self.result._replace(case=case))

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
    ending = tried.ending if first.ended is Ending.RETURNED else ""  # reading the reply may have raised
    tried = tried._replace(ending=ending, exception=first.raised.names[0] if first.raised else "")
    case = call.case._replace(was_accepted=is_accepted(first))
    call = call._replace(case=case, tried=tried, routes=frozenset(s.place.route for s in first.statements))
    call = call.from_origin(endpoint=tried.endpoint)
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
    outcome, changes = first.outcome, first.state.changes
    statements = [s for s in (*outcome.statements, *outcome.late_statements) if s.on_disk]
    tables = {table for statement in statements if not statement.error for table in statement.writes}
    if not changes and not tables.difference(ignore, [SCHEMA_TABLE]):
        return None
    steps = Counter(_step_of(s) for s in statements if s.writes or verb(s.sql) in ENDINGS)
    rows = {(p.name, c.updated_columns, *(min(s.total, MANY) for s in c.sides)) for p, c in changes.items()}
    ending = outcome.summary and (outcome.summary.endpoint, outcome.summary.ending), is_accepted(outcome)
    return tuple((s, min(n, MANY)) for s, n in steps.items()), frozenset(rows), ending


def holders_of(first: Trial) -> Sequence[Frame]:
    """The project's functions within one run of which the call did all its work, innermost first."""
    kept = {part.name for part in first.state.changes}
    commits = [statement for statement in first.outcome.statements if statement.commits & kept]
    writes = kept_writes(first) or [s for s in first.outcome.statements if s.has_changed_rows]
    stacks = [statement.place.frames for statement in (*writes, *commits) if statement.place.frames]
    numbers = [{frame.number for frame in stack} for stack in stacks]
    shared = [frame for stack in stacks[:1] for frame in stack if all(frame.number in n for n in numbers)]
    return shared or [stack[-1] for stack in stacks[:1]]


def after_the_real_call(call: WatchedCall, real: CallSummary, ignore: Collection[str]) -> WatchedCall:
    call, tried, tables = call._replace(real=real), call.tried, real.tables.difference(ignore)
    if not tried and real.endpoint:
        call = call.from_origin(endpoint=real.endpoint)
    # Where the test's client raises, a trial has the server's reply as well as the exception.
    ends_alike = tried and (real.exception or real.ending) in (tried.exception or None, tried.ending)
    if real.server_driver and not (tried and ends_alike and not tried.used_a_socket):
        return call.with_doubt(because(Cause.SERVER_DRIVER, real.server_driver))._replace(pattern=None)
    if not tried:  # no trial could be run, which is no loss if there was nothing to sweep
        return call if tables else call._replace(result=None)
    if not tables and call.pattern is None and not call.result:
        return call
    if not ends_alike:
        ours, theirs = (each.ending or f"the exception {each.exception}" for each in (tried, real))
        difference = f"ends with {ours}, and the real call with {theirs}"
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
    return frozenset(map(steady, tables))


def only_counts(verdict: Verdict, outcome: Outcome) -> bool:
    value = outcome.reading.value
    if verdict is Verdict.APPLIED:  # a crash does not tell the caller that nothing was done
        return bool(outcome.raised) or (is_http(value) and value["status_code"] >= 500)
    if verdict is Verdict.LEFT_OPEN:  # otherwise the connection's owner may yet roll back, or commit again
        is_a_function = not is_http(value) and not is_exit(value)
        is_pending = outcome.ended is Ending.RETURNED and outcome.summary and outcome.summary.is_unfinished
        has_failed = any(s.error and verb(s.sql) not in ENDINGS for s in outcome.statements)
        return not (is_a_function and is_pending and has_failed)
    return verdict is Verdict.WRONG_RESPONSE


POLICY = policy.Policy(only_counts=only_counts, excuses_first_use=True, blames_each_commit=True)


def may_have_bookkeeping(first: Trial) -> bool:
    """Whether leaving a table out could spare a finding: for a rejection, or for a tear between tables."""
    commits = sum(bool(statement.commits) for statement in first.outcome.statements)
    tables = len(first.state.changes)
    return min(commits, tables) > 1 if is_accepted(first.outcome) else tables > 0


def bookkeeping_in(first: Trial, read: Trial) -> list[state.Part]:
    """The tables that a request changes only as a mere read of its URL does, and from the same lines."""

    def lines(trial: Trial, part: state.Part) -> set[str]:
        return {write.place.innermost for write in kept_writes(trial) if part.name in write.writes}

    def is_bookkeeping(part: state.Part) -> bool:
        ours, theirs = first.state.changes[part], read.state.changes.get(part)
        if not theirs or part.kind is not state.PartKind.TABLE or not lines(first, part) <= lines(read, part):
            return False
        is_no_more = all(side.total <= other.total for side, other in zip(ours.sides, theirs.sides))
        return is_no_more and ours.updated_columns <= theirs.updated_columns

    value = read.outcome.reading.value
    if not is_http(value) or not (is_accepted(read.outcome) or value["status_code"] == METHOD_NOT_ALLOWED):
        return []
    parts = list(filter(is_bookkeeping, first.state.changes))
    # If the read does all that an accepted request does, the view ignores the method, and that is its work.
    return [] if is_accepted(first.outcome) and len(parts) == len(first.state.changes) else parts
