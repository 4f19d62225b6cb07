"""Judge one trial under a fault: does the state that was left agree with the reply?"""

from collections.abc import Sequence
from typing import NamedTuple

from effectgate.judge.baseline import Baseline
from effectgate.judge.blame import trouble_with
from effectgate.judge.claims import Claim, Claims
from effectgate.judge.masks.compare import Masks, stored_in
from effectgate.model.errors import Cause, Doubt, because
from effectgate.model.faults import Kind
from effectgate.model.history import Attempt, History, Run
from effectgate.model.outcome import Ending, Outcome
from effectgate.model.state import State
from effectgate.model.trial import Trial
from effectgate.model.verdicts import Verdict


class TrialJudgement(NamedTuple):
    verdicts: Sequence[Verdict] = ()  # those that hold, whatever an unclear reply claims
    claim: Claim = False
    hangs_on_the_claim: bool = False

    @property
    def passes(self) -> bool:
        return not self.verdicts and not self.hangs_on_the_claim


def judge_trial(attempt: Attempt, history: History, baseline: Baseline) -> TrialJudgement:
    outcome, resend = attempt.trial.outcome, attempt.trial.resend
    if attempt.trial.state.unreadable or not (outcome.fault_fired or outcome.ended is Ending.DIED):
        return TrialJudgement()
    if resend and trouble_with(resend.outcome, resend.state):
        return TrialJudgement()
    claim = claim_under(attempt.fault.kind, outcome, baseline.claims)
    answers = (True, False) if claim is None else (claim,)
    found = [_verdicts(as_heard(attempt, answer), answer, history, baseline) for answer in answers]
    certain = [verdict for verdict in found[0] if verdict in found[-1]]
    return TrialJudgement(certain, claim, found[0] != found[-1])


def claim_under(kind: Kind, outcome: Outcome, claims: Claims) -> Claim:
    """After a kill or Ctrl-C, an unclear reply counts as a failure: the caller expects no success."""
    claim = False if kind.loses_the_reply else claims.of(outcome)
    return bool(claim) if kind.cuts_short else claim


def as_heard(attempt: Attempt, claim: Claim) -> Attempt:
    """A caller who hears of success does not repeat the request."""
    return attempt._replace(trial=attempt.trial._replace(resend=None)) if claim else attempt


def left_and_meant(trial: Trial, clean: Trial) -> tuple[State, State]:
    return trial.final_state, clean.state.without(trial.resend.left_out) if trial.resend else clean.state


def escaped(attempt: Attempt, history: History, baseline: Baseline) -> frozenset[str]:
    """Outside calls before a kill are not judged, since no code can prevent them. Lost files are."""
    trial, (left, meant) = attempt.trial, left_and_meant(attempt.trial, history.clean)
    run = Run([trial.outcome if attempt.has_answered else None, trial.resend and trial.resend.outcome], left)
    clean = Run([history.clean.outcome], meant)
    return frozenset() if left.damage else baseline.work.escaped(run, history.case, clean)


def doubt_about(attempt: Attempt, history: History) -> Doubt | None:
    """Why a trial with no verdict is no pass, if that is so."""
    trial, resend = attempt.trial, attempt.trial.resend
    if doubt := trouble_with(trial.outcome, trial.state):
        return doubt
    if not trial.outcome.fault_fired:
        return because(Cause.MISSED_STATEMENT)
    if resend and (doubt := trouble_with(resend.outcome, resend.state)):
        return doubt._replace(is_of_the_repeat=True)
    if history.clean.state.changes and not left_and_meant(trial, history.clean)[1].changes:
        return because(Cause.NOTHING_TO_COMPARE)
    return None


def _verdicts(attempt: Attempt, claims_success: bool, history: History, baseline: Baseline) -> list[Verdict]:
    trial, clean, positive = attempt.trial, history.clean, history.case.positive
    masks = baseline.masks[history.case.id]
    left, after = map(masks.key, left_and_meant(trial, clean))
    calls = [trial, trial.resend] if trial.resend else [trial]
    verdicts = []
    if any(call.state.damage for call in calls):
        verdicts.append(Verdict.CORRUPT)
    elif trial.resend:
        if left != after:
            was_done = masks.key(trial.state) == masks.key(clean.state)
            verdicts.append(Verdict.REPEATED if was_done else Verdict.TORN)
        elif _looks_alike(trial.resend, clean, masks) and _has_another_token(trial.resend, clean, masks):
            verdicts.append(Verdict.WRONG_RESPONSE)
    elif left and left != after:
        verdicts.append(Verdict.TORN)
    elif positive and after and claims_success and not left:
        verdicts.append(Verdict.LOST)
    elif positive and left and not claims_success and attempt.has_answered:
        verdicts.append(Verdict.APPLIED)
    elif positive and claims_success and _has_another_token(trial, clean, masks):
        verdicts.append(Verdict.WRONG_RESPONSE)
    if not positive and claims_success and not baseline.claims.of(clean.outcome):
        verdicts.append(Verdict.WRONG_RESPONSE)
    if any(call.outcome.left_open for call in calls):
        verdicts.append(Verdict.LEFT_OPEN)
    if escaped(attempt, history, baseline):
        verdicts.append(Verdict.ESCAPED)
    return verdicts


def _looks_alike(trial: Trial, clean: Trial, masks: Masks) -> bool:
    """Whether a repeat replies as the clean run does. It may instead say "done before", with no token."""
    return masks.reply(trial.outcome.reading.value) == masks.reply(clean.outcome.reading.value)


def _has_another_token(trial: Trial, clean: Trial, masks: Masks) -> bool:
    ours, theirs = (masks.reply_in(Run.of(each), 0) for each in (trial, clean))
    stored = {path: stored_in(leaf) for path, leaf in theirs.items() if stored_in(leaf) and path in ours}
    return any(stored_in(ours[path]) != places for path, places in stored.items())
