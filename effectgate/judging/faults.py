"""Judge a sweep: under each fault, does the state that was left agree with the reply?"""

from collections import Counter
from collections.abc import Sequence

from effectgate.judging.blame import aftermath, setup_hint, unjudgeable
from effectgate.judging.claims import Claims, doubts_about
from effectgate.judging.findings import (
    MEANINGS,
    SUCCESS_HINT,
    Doubt,
    Finding,
    GridRow,
    Judgement,
    Mark,
    Tally,
)
from effectgate.judging.history import Attempt, History, name_of
from effectgate.state.values import MAX_LISTED_ROWS, UNCHANGED, StateKey
from effectgate.suite.values import Suite
from effectgate.verdicts import Gate, Status, Verdict
from effectgate.worker.faults import KINDS
from effectgate.worker.messages import Ending

MAX_FINDINGS_OF_A_VERDICT = 20
ABOUT_THE_CLAIM = (Verdict.LOST, Verdict.APPLIED, Verdict.WRONG_RESPONSE)


def verdicts_on(attempt: Attempt, history: History, claims: Claims) -> list[Verdict]:
    """The verdicts on one trial. None is a pass, unless there is a doubt about it."""
    outcome, left, after = attempt.trial.outcome, attempt.trial.state, history.clean.state
    if left.unreadable or not (outcome.fault_fired or outcome.ended is Ending.DIED):
        return []
    positive, claims_success = history.case.positive, claims.succeeded(outcome)
    answered = outcome.ended in (Ending.RETURNED, Ending.RAISED)
    verdicts = []
    if left.damage:
        verdicts.append(Verdict.CORRUPT)
    elif left.key and left.key != after.key:
        verdicts.append(Verdict.TORN)
    elif positive and answered and after.key and claims_success != bool(left.key):
        verdicts.append(Verdict.LOST if claims_success else Verdict.APPLIED)
    if not positive and claims_success and not claims.succeeded(history.clean.outcome):
        verdicts.append(Verdict.WRONG_RESPONSE)
    if outcome.left_open:
        verdicts.append(Verdict.LEFT_OPEN)
    return verdicts


def _doubt_about(attempt: Attempt) -> str | None:
    outcome = attempt.trial.outcome
    if reason := unjudgeable(outcome, attempt.trial.state):
        return reason
    if outcome.ended is Ending.DIED:
        return f"the process ended with status {outcome.exit_status} and no reply; let it raise"
    if not outcome.fault_fired:
        return "the code took another path, so a fault missed its statement; make it repeatable"
    return None


def judge(history: History, claims: Claims, suite: Suite) -> Judgement:
    attempts = history.attempts or ()
    trials = len(history.repeats) + len(attempts)
    if doubts := doubts_about(history, claims, suite):
        return Judgement(Gate.FAULTS, trials, doubts=doubts)

    groups: dict[tuple[Verdict, StateKey], list[Attempt]] = {}
    marks: list[Mark] = []
    for attempt in attempts:
        verdicts = verdicts_on(attempt, history, claims)
        for verdict in verdicts:
            groups.setdefault((verdict, attempt.trial.state.key), []).append(attempt)
        if reason := None if verdicts else _doubt_about(attempt):
            doubts.append(Doubt(Gate.FAULTS, reason, name_of(history.case, attempt.fault)))
        marks.append(verdicts[0] if verdicts else Status.INCONCLUSIVE if reason else Status.PASSED)

    findings, notes = [], [note for attempt in attempts for note in attempt.trial.state.notes]
    counts = Counter[Verdict]()
    for (verdict, _), group in groups.items():
        counts[verdict] += 1
        if counts[verdict] <= MAX_FINDINGS_OF_A_VERDICT:
            findings.append(_finding(verdict, group, history, claims))
        else:
            limit = MAX_FINDINGS_OF_A_VERDICT
            notes.append(f"only the first {limit} {verdict} findings of {history.case.id} are listed")
    grid = _grid(history, attempts, marks) if findings and len(attempts) > 1 else ()
    return Judgement(Gate.FAULTS, trials, findings, doubts, notes, grid)


def _finding(verdict: Verdict, group: Sequence[Attempt], history: History, claims: Claims) -> Finding:
    fault, trial = group[0].fault, group[0].trial
    left = aftermath(trial, history.clean.state if verdict in (Verdict.TORN, Verdict.LOST) else UNCHANGED)
    guessed = claims.success is None and verdict in ABOUT_THE_CLAIM and trial.outcome.ended is Ending.RETURNED
    return Finding(
        Gate.FAULTS,
        verdict,
        name_of(history.case, fault),
        MEANINGS[verdict],
        left._replace(killed=fault.target) if trial.outcome.ended is Ending.KILLED else left,
        tally=Tally(len(group), list(dict.fromkeys(attempt.fault.kind.column for attempt in group))),
        hint=SUCCESS_HINT if guessed else setup_hint(trial.state),
    )


def _grid(history: History, attempts: Sequence[Attempt], marks: Sequence[Mark]) -> list[GridRow]:
    """A cell shows the first of its trials that did not pass."""
    cells: dict[tuple[int, str], Mark] = {}
    for attempt, mark in zip(attempts, marks):
        column = attempt.fault.kind.column
        for number in attempt.spared:
            cells.setdefault((number, column), Status.PASSED)
        if attempt.hit and cells.get((attempt.hit, column), Status.PASSED) is Status.PASSED:
            cells[attempt.hit, column] = mark
    return [
        GridRow(statement, {kind.column: cells.get((statement.number, kind.column)) for kind in KINDS})
        for statement in history.plan.outcome.statements[:MAX_LISTED_ROWS]
    ]
