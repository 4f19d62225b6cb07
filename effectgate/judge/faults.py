"""Judge a sweep: group the trials that failed into findings, and explain each finding."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from effectgate.judge import blame, escapes, replies
from effectgate.judge.baseline import Baseline, Claim, Claims, doubts_about
from effectgate.judge.fault_trial import TrialJudge, as_heard
from effectgate.model import errors, state
from effectgate.model.faults import Kind
from effectgate.model.finding import MEANINGS, SUCCESS_HINT, Finding, GridRow, Judgement, Mark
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


class Signature(NamedTuple):  # trials with the same signature are one finding
    verdict: Verdict
    extent: Extent
    claim: Claim
    path: Hashable = None  # to the commit that is to blame, if the policy asks for that


def judge_faults(history: History, baseline: Baseline, policy: Policy) -> Judgement:
    attempts, usual = history.attempts or (), TrialJudge(history, baseline, policy)
    judgement = Judgement(Gate.FAULTS, len(history.repeats) + len(attempts), masked=usual.masks.columns)
    if doubts := doubts_about(history, baseline, policy):
        return judgement._replace(doubts=doubts)
    if history.attempts is None:  # the first clean runs differed, and later ones showed why too late
        return judgement._replace(doubts=[errors.because(errors.Cause.FIRST_RUNS_DIFFERED)])

    groups: dict[Signature, list[Attempt]] = {}
    counted: set[str] = set()
    marks: list[Mark] = []
    question = None  # one is enough, since its answer settles every reply
    for attempt in attempts:
        judged = (judge := usual.of(attempt)).judgement(attempt)
        counted.update(judged.counted)
        attempt = as_heard(attempt, judged.claim)
        for verdict in judged.verdicts:
            extent = judge.masks.extent(*judge.left_and_meant(attempt.trial))
            extent = extent._replace(kept=judge.escaped(attempt)) if verdict is Verdict.ESCAPED else extent
            path = policy.blames_each_commit and blame.call_path(blame.commits_to_blame(attempt.trial))
            groups.setdefault(Signature(verdict, extent, judged.claim, path), []).append(attempt)
        doubt = None if judged.verdicts else judge.doubt_about(attempt)
        if judged.hangs_on_the_claim:
            doubt = question = question or baseline.claims.question(attempt.trial.outcome, history.case)
        if doubt:
            doubts.append(doubt._replace(trial=name_of(history.case, attempt.fault)))
        marks.append(next(iter(judged.verdicts), Status.INCONCLUSIVE if doubt else Status.PASSED))

    findings = [_finding(signature, group, usual) for signature, group in groups.items()]
    notes = [note for attempt in attempts for note in attempt.trial.state.notes]
    if len(attempts) > 1 and (left_out := history.plan.outcome.inner_rows):
        in_detail = f"{history.case.id}: {OUTER_ROWS_ONLY}, which leaves out {left_out:,}"
        notes.append(OUTER_ROWS_ONLY if history.case.is_watched else in_detail)
    notes += [f"{history.case.id}: {note}" for note in _notes(history, baseline.claims, policy)]
    dropped = any(attempt.trial.outcome.dropped_a_transaction for attempt in attempts)
    grid = _grid(history, marks, policy.faults_to_run) if findings and len(attempts) > 1 else ()
    judgement = judgement._replace(findings=findings, doubts=doubts, notes=notes, grid=grid)
    return judgement._replace(dropped_a_transaction=dropped, counted=frozenset(counted))


def _notes(history: History, claims: Claims, policy: Policy) -> Iterator[str]:
    """Notes on what the sweep left out, and on behaviour that is odd but no finding."""
    attempts, plan = history.attempts or (), history.plan.outcome
    has_interrupts = any(kind.key == "interrupts" for kind in policy.faults_to_run)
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


def _finding(signature: Signature, group: Sequence[Attempt], judge: TrialJudge) -> Finding:
    best, (verdict, extent, claim, _) = min(group, key=_precedence), signature
    fault, trial, judge = best.fault, best.trial, judge.of(best)
    states = judge.left_and_meant(trial)
    missing = blame.missing_from(*states, judge.masks) if verdict in SHOW_THE_MISSING else {}
    left = blame.evidence(trial, missing, extent.kept if verdict is Verdict.ESCAPED else frozenset())
    left = left._replace(is_unheard=fault.kind.loses_the_reply)
    if trial.outcome.ended is Ending.KILLED:
        left = left._replace(killed=fault.target)
    elif fault.kind.cuts_short:
        left = left._replace(stopped=fault.target)
    message, hint = _explained(signature, trial, judge, bool(missing))
    finding = Finding(Gate.FAULTS, verdict, name_of(judge.case, fault), message, left, hint=hint)
    question = judge.claims.question(trial.outcome, judge.case) if claim is None else None
    faults = [attempt.fault.kind.column for attempt in group]
    return finding._replace(extent=extent, faults=faults, claims_success=claim, question=question)


def _explained(signature: Signature, trial: Trial, judge: TrialJudge, misses: bool) -> tuple[str, str | None]:
    """The problem, and a hint. `misses` says whether rows are missing."""
    verdict, (left, meant) = signature.verdict, judge.left_and_meant(trial)
    is_about_a_token = verdict is Verdict.WRONG_RESPONSE and judge.case.positive
    message = WRONG_TOKEN if is_about_a_token else MEANINGS[verdict]
    if verdict is Verdict.ESCAPED:
        hint = blame.escape_hint(signature.extent.kept, left)
        return message if escapes.is_undone(left, meant, judge.case) else MORE_OFTEN, hint
    if verdict is Verdict.REPEATED:
        return message, REPEAT_HINT
    if verdict is Verdict.TORN and trial.resend:
        return NOT_MENDED, None
    if verdict in ABOUT_THE_CLAIM and trial.outcome.needs_the_table_of_claims and not trial.resend:
        return message, SUCCESS_HINT
    if verdict is Verdict.TORN and not misses and not blame.missing_from(meant, left, judge.masks):
        return message, WRONG_LINKS
    return message, blame.setup_hint(left)


def _precedence(attempt: Attempt) -> tuple[int, ...]:
    """Which trial shows a finding best: a brief fault that really occurs, with a reply, and early."""
    fault = attempt.fault
    is_plain = fault.kind.loses_the_reply  # nothing else went wrong
    is_made_up = not fault.kind.has_a_real_cause
    return not is_plain, is_made_up, fault.held, not attempt.has_answered, fault.target.number


def _grid(history: History, marks: Sequence[Mark], kinds: Sequence[Kind]) -> list[GridRow]:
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
    rows = statements[: state.MAX_LISTED_ROWS]
    return [GridRow(s, {kind.column: cells.get((s.number, kind.column)) for kind in kinds}) for s in rows]
