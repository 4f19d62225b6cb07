"""Judge a sweep: group the trials that failed into findings, and explain each finding."""

import re
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

from effectgate.judge import escapes, fault_trial, replies
from effectgate.judge.baseline import Baseline, doubts_about
from effectgate.judge.blame import (
    call_path,
    commits_to_blame,
    escape_hint,
    evidence,
    missing_from,
    setup_hint,
)
from effectgate.judge.claims import Claim, Claims
from effectgate.judge.masks.compare import Masks
from effectgate.model import errors, faults, state
from effectgate.model.finding import MEANINGS, SUCCESS_HINT, Finding, GridRow, Judgement, Mark, Tally
from effectgate.model.history import Attempt, History, name_of
from effectgate.model.outcome import ANSWERS, Ending
from effectgate.model.policy import Extent, Policy
from effectgate.model.trial import Trial
from effectgate.model.verdicts import Gate, Status, Verdict

ABOUT_THE_CLAIM = (Verdict.LOST, Verdict.APPLIED, Verdict.WRONG_RESPONSE)
SHOW_THE_MISSING = (Verdict.TORN, Verdict.LOST, Verdict.ESCAPED)
WRONG_TOKEN = "the reply's token is not the one that was stored"
MORE_OFTEN = "an outside call was made more often than in the clean run"
NOT_MENDED = "the first call did not finish, and the repeat does not end in the state of a clean run"
WRONG_LINKS = "The rows are as after a clean run, but a token in them is not the same in each place."
REPEAT_HINT = "Give the request a key, store it in a UNIQUE column, and answer a repeat from the stored row."
OUTER_ROWS_ONLY = "faults were aimed at the first two and the last two rows of each executemany"


class Signature(NamedTuple):
    """Trials with the same signature are one finding."""

    verdict: Verdict
    extent: Extent
    claim: Claim


def judge_faults(history: History, baseline: Baseline, policy: Policy) -> Judgement:
    attempts, masks = history.attempts or (), baseline.masks[history.case.id]
    judgement = Judgement(Gate.FAULTS, len(history.repeats) + len(attempts), masked=masks.columns)
    if doubts := doubts_about(history, baseline, policy):
        return judgement._replace(doubts=doubts)
    if history.attempts is None:  # the first clean runs differed, and later ones showed why too late
        return judgement._replace(doubts=[errors.because(errors.Cause.FIRST_RUNS_DIFFERED)])

    groups: dict[Hashable, list[tuple[Signature, Attempt]]] = {}
    marks: list[Mark] = []
    question = None  # one is enough, since its answer settles every reply
    for attempt in attempts:
        judged = fault_trial.judge_trial(attempt, history, baseline)
        attempt = fault_trial.as_heard(attempt, judged.claim)
        for verdict in judged.verdicts:
            extent = masks.extent(*fault_trial.left_and_meant(attempt.trial, history.clean))
            if verdict is Verdict.ESCAPED:
                extent = extent._replace(kept=fault_trial.escaped(attempt, history, baseline))
            signature = Signature(verdict, extent, judged.claim)
            group = _commit_to_blame(signature, attempt, history) if policy.blames_each_commit else signature
            groups.setdefault(group, []).append((signature, attempt))
        doubt = None if judged.verdicts else fault_trial.doubt_about(attempt, history)
        if judged.hangs_on_the_claim:
            doubt = question = question or baseline.claims.question(attempt.trial.outcome, history.case)
        if doubt:
            doubts.append(doubt._replace(trial=name_of(history.case, attempt.fault)))
        marks.append(next(iter(judged.verdicts), Status.INCONCLUSIVE if doubt else Status.PASSED))

    findings = [_finding(group, history, baseline) for group in groups.values()]
    notes = [note for attempt in attempts for note in attempt.trial.state.notes]
    if len(attempts) > 1 and (left_out := history.plan.outcome.inner_rows):
        in_detail = f"{history.case.id}: {OUTER_ROWS_ONLY}, which leaves out {left_out:,}"
        notes.append(OUTER_ROWS_ONLY if history.case.is_watched else in_detail)
    notes += [f"{history.case.id}: {note}" for note in _notes(history, baseline.claims, policy)]
    dropped = any(attempt.trial.outcome.dropped_a_transaction for attempt in attempts)
    grid = _grid(history, marks, policy.faults) if findings and len(attempts) > 1 else ()
    judgement = judgement._replace(findings=findings, doubts=doubts, notes=notes, grid=grid)
    return judgement._replace(dropped_a_transaction=dropped)


def _commit_to_blame(signature: Signature, attempt: Attempt, history: History) -> Hashable:
    trial = attempt.trial
    path = call_path(signature.verdict, commits_to_blame(trial), history.clean)
    return _is_first_use(trial.state.changes, signature.claim, history.clean), path


def _is_first_use(kept: Collection[state.Part], claim: Claim, clean: Trial) -> bool:
    """Whether a call that claimed no success kept only tables which it creates with IF NOT EXISTS."""
    made = [s for s in clean.outcome.statements if state.SCHEMA_TABLE in s.writes]
    is_schema = {part.kind for part in kept} == {state.PartKind.SCHEMA}
    return is_schema and not claim and all(re.search(r"(?i)\bIF\s+NOT\s+EXISTS\b", s.sql) for s in made)


def _notes(history: History, claims: Claims, policy: Policy) -> Iterator[str]:
    """Notes on what the sweep left out, and on behaviour that is odd but no finding."""
    attempts, plan = history.attempts or (), history.plan.outcome
    has_interrupts = any(kind.key == "interrupts" for kind in policy.faults)
    if has_interrupts and plan.statements and not any(s.can_be_interrupted for s in plan.statements):
        yield "no interrupt can arrive at its statements, so none was tried"
    resends = [attempt.trial.resend for attempt in attempts if attempt.trial.resend]
    if tables := {str(part) for resend in resends for part in resend.left_out} & history.clean.state.changed:
        yield f'after a repeat, {", ".join(sorted(tables))} was not compared, since "before" writes to it too'
    for outcome in (resend.outcome for resend in resends):
        if outcome.ended in ANSWERS and not (claim := claims.of(outcome)):
            raised, never = outcome.raised, "never claims" if claim is False else "may never claim"
            shown = replies.shown(outcome.reading.value)
            reply = f"raises {raised.names[0]}" if raised else f"replies {shown}"
            yield f"a repeat {never} success, so its caller would not stop: it {reply}"
            return


def _finding(group: Sequence[tuple[Signature, Attempt]], history: History, baseline: Baseline) -> Finding:
    signature, (fault, trial, *_) = min(group, key=lambda member: _precedence(member[1]))
    verdict, extent, claim = signature
    masks, outcome = baseline.masks[history.case.id], trial.outcome
    states = fault_trial.left_and_meant(trial, history.clean)
    missing = missing_from(*states, masks) if verdict in SHOW_THE_MISSING else {}
    left = evidence(trial, missing, extent.kept if verdict is Verdict.ESCAPED else frozenset())
    if outcome.ended is Ending.KILLED:
        left = left._replace(killed=fault.target)
    elif fault.kind.cuts_short:
        left = left._replace(stopped=fault.target)
    message, hint = _explained(signature, trial, history, masks, bool(missing))
    return Finding(
        Gate.FAULTS,
        verdict,
        name_of(history.case, fault),
        message,
        left._replace(is_unheard=fault.kind.loses_the_reply),
        tally=Tally(len(group), list(dict.fromkeys(attempt.fault.kind.column for _, attempt in group))),
        hint=hint,
        extent=extent,
        claims_success=claim,
        question=baseline.claims.question(outcome, history.case) if claim is None else None,
        is_first_use=verdict is Verdict.TORN and _is_first_use(left.kept, claim, history.clean),
    )


def _explained(
    signature: Signature, trial: Trial, history: History, masks: Masks, misses_rows: bool
) -> tuple[str, str | None]:
    """The problem, and a hint."""
    verdict, (left, meant) = signature.verdict, fault_trial.left_and_meant(trial, history.clean)
    is_about_a_token = verdict is Verdict.WRONG_RESPONSE and history.case.positive
    message = WRONG_TOKEN if is_about_a_token else MEANINGS[verdict]
    if verdict is Verdict.ESCAPED:
        hint = escape_hint(signature.extent.kept, left)
        return message if escapes.is_undone(left, meant, history.case) else MORE_OFTEN, hint
    if verdict is Verdict.REPEATED:
        return message, REPEAT_HINT
    if verdict is Verdict.TORN and trial.resend:
        return NOT_MENDED, None
    if verdict in ABOUT_THE_CLAIM and trial.outcome.needs_the_table_of_claims and not trial.resend:
        return message, SUCCESS_HINT
    if verdict is Verdict.TORN and not misses_rows and not missing_from(meant, left, masks):
        return message, WRONG_LINKS
    return message, setup_hint(left)


def _precedence(attempt: Attempt) -> tuple[int, ...]:
    """Which trial shows a finding best: a brief fault that really occurs, with a reply, and early."""
    fault = attempt.fault
    is_plain = fault.kind.loses_the_reply  # nothing else went wrong
    is_made_up = not fault.kind.has_a_real_cause
    return not is_plain, is_made_up, fault.held, not attempt.has_answered, fault.target.number


def _grid(history: History, marks: Sequence[Mark], kinds: Sequence[faults.Kind]) -> list[GridRow]:
    """A cell shows the first of its trials that did not pass."""
    attempts = history.attempts or ()
    cells: dict[tuple[int, str], Mark] = {}
    for attempt, mark in zip(attempts, marks):
        column = attempt.fault.kind.column
        for number in attempt.spared:
            cells.setdefault((number, column), Status.PASSED)
        if attempt.hit and cells.get((attempt.hit, column), Status.PASSED) is Status.PASSED:
            cells[attempt.hit, column] = mark
    hit = {attempt.hit for attempt in attempts}
    statements = [s for s in history.plan.outcome.statements if not s.is_inner_row or s.number in hit]
    return [
        GridRow(statement, {kind.column: cells.get((statement.number, kind.column)) for kind in kinds})
        for statement in statements[: state.MAX_LISTED_ROWS]
    ]
