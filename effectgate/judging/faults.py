"""Judge a sweep: under each fault, does the state that was left agree with the reply?"""

from collections.abc import Sequence
from typing import NamedTuple

from effectgate.judging.blame import aftermath, missing_from, setup_hint, unjudgeable, with_escapes
from effectgate.judging.claims import Claim, Claims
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
from effectgate.judging.history import Attempt, History, Run, name_of
from effectgate.judging.masks import Masks, stored_in
from effectgate.judging.standards import Standards, doubts_about
from effectgate.state.values import MAX_LISTED_ROWS
from effectgate.suite.values import Extent, Suite
from effectgate.trials.values import Trial
from effectgate.verdicts import Gate, Status, Verdict
from effectgate.worker.faults import KINDS, Kind
from effectgate.worker.messages import Ending, Outcome

ABOUT_THE_CLAIM = (Verdict.LOST, Verdict.APPLIED, Verdict.WRONG_RESPONSE)
SHOW_THE_MISSING = (Verdict.TORN, Verdict.LOST, Verdict.ESCAPED)
WRONG_TOKEN = "the reply's token is not the one that was stored"
MORE_OFTEN = "an outside call was made more often than in the clean run"
NOT_INTERRUPTED = "no interrupt can arrive at its statements, so none was tried"
OUTER_ROWS_ONLY = "faults were aimed at the first two and the last two rows of each executemany"
WRONG_LINKS = "The rows are as after a clean run, but a token in them is not the same in each place."


class Ruling(NamedTuple):
    """On one trial."""

    verdicts: Sequence[Verdict] = ()  # those that hold, whatever an unclear reply claims
    claim: Claim = False
    hangs_on_the_claim: bool = False

    @property
    def passes(self) -> bool:
        return not self.verdicts and not self.hangs_on_the_claim


def rule_on(attempt: Attempt, history: History, standards: Standards) -> Ruling:
    outcome = attempt.trial.outcome
    if attempt.trial.state.unreadable or not (outcome.fault_fired or outcome.ended is Ending.DIED):
        return Ruling()
    claim = claim_under(attempt.fault.kind, outcome, standards.claims)
    answers = (True, False) if claim is None else (claim,)
    found = [_verdicts(attempt, answer, history, standards) for answer in answers]
    return Ruling([verdict for verdict in found[0] if verdict in found[-1]], claim, found[0] != found[-1])


def claim_under(kind: Kind, outcome: Outcome, claims: Claims) -> Claim:
    """Whoever has stopped a call expects nothing of it, unless it plainly says that it succeeded."""
    claim = claims.of(outcome)
    return bool(claim) if kind.cuts_short else claim


def _verdicts(
    attempt: Attempt, claims_success: bool, history: History, standards: Standards
) -> list[Verdict]:
    trial = attempt.trial
    masks, clean, positive = standards.masks[history.case.id], history.clean, history.case.positive
    left, after = masks.key(trial.state), masks.key(clean.state)
    verdicts = []
    if trial.state.damage:
        verdicts.append(Verdict.CORRUPT)
    elif left and left != after:
        verdicts.append(Verdict.TORN)
    elif positive and after and claims_success and not left:
        verdicts.append(Verdict.LOST)
    elif positive and left and not claims_success and attempt.has_answered:
        verdicts.append(Verdict.APPLIED)
    elif positive and claims_success and _has_another_token(trial, clean, masks):
        verdicts.append(Verdict.WRONG_RESPONSE)
    if not positive and claims_success and not standards.claims.of(clean.outcome):
        verdicts.append(Verdict.WRONG_RESPONSE)
    if trial.outcome.left_open:
        verdicts.append(Verdict.LEFT_OPEN)
    if _escaped(attempt, history, standards):
        verdicts.append(Verdict.ESCAPED)
    return verdicts


def _escaped(attempt: Attempt, history: History, standards: Standards) -> frozenset[str]:
    """No code can keep a kill from coming between a call and its commit. It can keep a file, though."""
    if (trial := attempt.trial).state.damage:
        return frozenset()
    run = Run([trial.outcome] if attempt.has_answered else [], trial.state)
    return standards.work.escaped(run, history.case, history.clean)


def _has_another_token(trial: Trial, clean: Trial, masks: Masks) -> bool:
    ours, theirs = (masks.reply_in(Run.of(each), 0) for each in (trial, clean))
    return any(
        stored_in(ours.get(path, leaf)) != stored_in(leaf) for path, leaf in theirs.items() if stored_in(leaf)
    )


def _doubt_about(attempt: Attempt) -> str | None:
    outcome = attempt.trial.outcome
    if reason := unjudgeable(outcome, attempt.trial.state):
        return reason
    if outcome.ended is Ending.DIED:
        return f"the process ended with status {outcome.exit_status} and no reply; let it raise"
    if not outcome.fault_fired:
        return "the code took another path, so a fault missed its statement; make it repeatable"
    return None


class Signature(NamedTuple):
    """Trials that agree in this are one finding."""

    verdict: Verdict
    extent: Extent
    claim: Claim


def judge(history: History, standards: Standards, suite: Suite) -> Judgement:
    attempts, masks = history.attempts or (), standards.masks[history.case.id]
    judgement = Judgement(Gate.FAULTS, len(history.repeats) + len(attempts), masked=masks.columns)
    if doubts := doubts_about(history, standards, suite):
        return judgement._replace(doubts=doubts)
    if history.attempts is None:  # later runs have explained the difference, too late for a sweep
        return judgement._replace(
            doubts=[Doubt(Gate.FAULTS, "the first two clean runs differed; run it again")]
        )

    groups: dict[Signature, list[Attempt]] = {}
    marks: list[Mark] = []
    question = None  # one is enough, since its answer settles every reply
    for attempt in attempts:
        ruling = rule_on(attempt, history, standards)
        for verdict in ruling.verdicts:
            extent = masks.extent(attempt.trial.state, history.clean.state)
            if verdict is Verdict.ESCAPED:
                extent = extent._replace(kept=_escaped(attempt, history, standards))
            groups.setdefault(Signature(verdict, extent, ruling.claim), []).append(attempt)
        reason = None if ruling.verdicts else _doubt_about(attempt)
        if ruling.hangs_on_the_claim:
            reason = question = question or standards.claims.question(attempt.trial.outcome, history.case)
        if reason:
            doubts.append(Doubt(Gate.FAULTS, reason, name_of(history.case, attempt.fault)))
        marks.append(next(iter(ruling.verdicts), Status.INCONCLUSIVE if reason else Status.PASSED))

    findings = [_finding(signature, group, history, standards) for signature, group in groups.items()]
    kinds = [kind for kind in KINDS if kind.is_asked_for(suite.program)]
    notes = [note for attempt in attempts for note in attempt.trial.state.notes]
    if len(attempts) > 1 and (inner_rows := history.plan.outcome.inner_rows):
        notes.append(f"{history.case.id}: {OUTER_ROWS_ONLY}, which leaves out {inner_rows:,}")
    planned = history.plan.outcome.statements
    if suite.program.interrupts and planned and not any(s.can_be_interrupted for s in planned):
        notes.append(f"{history.case.id}: {NOT_INTERRUPTED}")
    return judgement._replace(
        findings=findings,
        doubts=doubts,
        notes=notes,
        dropped_a_transaction=any(attempt.trial.outcome.dropped_a_transaction for attempt in attempts),
        grid=_grid(history, attempts, marks, kinds) if findings and len(attempts) > 1 else (),
    )


def _finding(
    signature: Signature, group: Sequence[Attempt], history: History, standards: Standards
) -> Finding:
    verdict, extent, claim = signature
    fault, trial, *_ = min(group, key=_precedence)
    masks, outcome, after = standards.masks[history.case.id], trial.outcome, history.clean.state
    left = aftermath(trial, missing_from(trial.state, after, masks) if verdict in SHOW_THE_MISSING else {})
    if outcome.ended is Ending.KILLED:
        left = left._replace(killed=fault.target)
    elif fault.kind.cuts_short:
        left = left._replace(stopped=fault.target)
    hint = setup_hint(trial.state)
    if verdict in ABOUT_THE_CLAIM and outcome.needs_the_table_of_claims:
        hint = SUCCESS_HINT
    elif verdict is Verdict.TORN and not left.missing and not missing_from(after, trial.state, masks):
        hint = WRONG_LINKS
    message = MEANINGS[verdict]
    if verdict is Verdict.WRONG_RESPONSE and history.case.positive:
        message = WRONG_TOKEN
    elif verdict is Verdict.ESCAPED and trial.state.changes:
        message = MORE_OFTEN
    finding = Finding(
        Gate.FAULTS,
        verdict,
        name_of(history.case, fault),
        message,
        left,
        tally=Tally(len(group), list(dict.fromkeys(attempt.fault.kind.column for attempt in group))),
        hint=hint,
        extent=extent,
        claims_success=claim,
        question=standards.claims.question(outcome, history.case) if claim is None else None,
    )
    return with_escapes(finding, trial, extent.kept) if verdict is Verdict.ESCAPED else finding


def _precedence(attempt: Attempt) -> tuple[int, ...]:
    """Which trial shows a finding best: a brief fault that really occurs, with a reply, and early."""
    fault = attempt.fault
    return not fault.kind.has_a_real_cause, fault.held, not attempt.has_answered, fault.target.number


def _grid(
    history: History, attempts: Sequence[Attempt], marks: Sequence[Mark], kinds: Sequence[Kind]
) -> list[GridRow]:
    """A cell shows the first of its trials that did not pass."""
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
        for statement in statements[:MAX_LISTED_ROWS]
    ]
