"""What fails a watched run. It excuses more than a suite does, since a test says nothing of what it means."""

from effectgate.judge.blame import kept_writes
from effectgate.judge.replies import is_accepted
from effectgate.model import policy, state
from effectgate.model.outcome import Ending, Outcome, is_exit, is_http
from effectgate.model.statement import ENDINGS, verb
from effectgate.model.trial import Trial
from effectgate.model.verdicts import Verdict

METHOD_NOT_ALLOWED = 405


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
