"""Judge one trial under a fault: does the state that was left agree with the reply?"""

import copy
from collections.abc import Sequence
from typing import NamedTuple

from effectgate.judge.baseline import Baseline, Claim, Claims
from effectgate.judge.blame import trouble_with
from effectgate.judge.masks.compare import stored_in
from effectgate.judge.replies import is_accepted
from effectgate.model import errors, faults, state
from effectgate.model.history import Attempt, History, Run
from effectgate.model.outcome import Ending, Outcome
from effectgate.model.policy import Policy
from effectgate.model.trial import Trial
from effectgate.model.verdicts import Verdict


class TrialJudgement(NamedTuple):
    verdicts: Sequence[Verdict] = ()  # those that hold, whatever an unclear reply claims
    claim: Claim = False
    hangs_on_the_claim: bool = False
    counted: Sequence[str] = ()  # the words for what the policy only counts


def claim_under(kind: faults.Kind, outcome: Outcome, claims: Claims) -> Claim:
    """After a kill or Ctrl-C, an unclear reply counts as a failure: the caller expects no success."""
    claim = False if kind.loses_the_reply else claims.of(outcome)
    return bool(claim) if kind.cuts_short else claim


def as_heard(attempt: Attempt, claim: Claim) -> Attempt:
    """A caller who hears of success does not repeat the request."""
    return attempt._replace(trial=attempt.trial._replace(resend=None)) if claim else attempt


class TrialJudge:
    """Judges the trials of one case."""

    def __init__(self, history: History, baseline: Baseline, policy: Policy) -> None:
        self.case, self.clean, self.only_counts = history.case, history.clean, policy.only_counts
        self.masks, self.claims, self.work = baseline.masks[history.case.id], baseline.claims, baseline.work

    def of(self, attempt: Attempt) -> "TrialJudge":
        """The judge for this trial. If it is read from a clean run, it must have that run's own tokens."""
        left, whole, exact = attempt.trial.state, attempt.whole, self.masks.within_one_run
        if not whole or self.masks.key(left) != self.masks.key(whole.state):
            return self
        strict = copy.copy(self)
        strict.clean, strict.masks = whole, exact
        return self if exact.key(left) == exact.key(whole.state) else strict

    def judgement(self, attempt: Attempt) -> TrialJudgement:
        outcome, resend = attempt.trial.outcome, attempt.trial.resend
        if attempt.trial.state.unreadable or not (outcome.fault_fired or outcome.ended is Ending.DIED):
            return TrialJudgement()
        if resend and trouble_with(resend.outcome, resend.state):
            return TrialJudgement()
        claim = claim_under(attempt.fault.kind, outcome, self.claims)
        heard, counted = {True: as_heard(attempt, True), False: attempt}, []
        if not claim and self._is_a_first_use(attempt):
            nothing_kept = attempt.trial._replace(state=attempt.trial.state._replace(changes={}))
            heard[False], counted = attempt._replace(trial=nothing_kept), ["first-use"]
        answers = (True, False) if claim is None else (claim,)
        found = [self._verdicts(heard[answer], answer) for answer in answers]
        failing = [[verdict for verdict in some if not self.only_counts(verdict, outcome)] for some in found]
        counted += [str(verdict) for verdict in found[0] if verdict in set(found[-1]) - set(failing[0])]
        certain = [verdict for verdict in failing[0] if verdict in failing[-1]]
        return TrialJudgement(certain, claim, failing[0] != failing[-1], counted)

    def left_and_meant(self, trial: Trial) -> tuple[state.State, state.State]:
        meant = self.clean.state
        return trial.final_state, meant.without(trial.resend.left_out) if trial.resend else meant

    def escaped(self, attempt: Attempt) -> frozenset[str]:
        """Outside calls before a kill are not judged, since no code can prevent them. Lost files are."""
        trial, (left, meant) = attempt.trial, self.left_and_meant(attempt.trial)
        outcomes = [trial.outcome if attempt.has_answered else None, trial.resend and trial.resend.outcome]
        clean = Run([self.clean.outcome], meant)
        return frozenset() if left.damage else self.work.escaped(Run(outcomes, left), self.case, clean)

    def doubt_about(self, attempt: Attempt) -> errors.Doubt | None:
        """Why a trial with no verdict is no pass, if that is so."""
        trial, resend = attempt.trial, attempt.trial.resend
        if doubt := trouble_with(trial.outcome, trial.state):
            return doubt
        if not trial.outcome.fault_fired:
            return errors.because(errors.Cause.MISSED_STATEMENT)
        if resend and (doubt := trouble_with(resend.outcome, resend.state)):
            return doubt._replace(is_of_the_repeat=True)
        has_nothing_left = self.clean.state.changes and not self.left_and_meant(trial)[1].changes
        return errors.because(errors.Cause.NOTHING_TO_COMPARE) if has_nothing_left else None

    def _is_a_first_use(self, attempt: Attempt) -> bool:
        """Whether it kept only empty tables that the clean run makes too, and which don't hinder a repeat."""
        repeat, clean, kept = attempt.repeat, self.clean, attempt.trial.state.changes.values()
        if not repeat or self.masks.key(repeat.state) != self.masks.key(clean.state):
            return False
        made = {row for change in clean.state.changes.values() for row in change.added.rows}
        endings = {(each.outcome.manner, is_accepted(each.outcome)) for each in (repeat, clean)}
        return len(endings) == 1 and all(made.issuperset(change.added.rows) for change in kept)

    def _verdicts(self, attempt: Attempt, claims_success: bool) -> list[Verdict]:
        trial, clean, masks, positive = attempt.trial, self.clean, self.masks, self.case.positive
        left, after = map(masks.key, self.left_and_meant(trial))
        calls = [trial, trial.resend] if trial.resend else [trial]
        verdicts = []
        if any(call.state.damage for call in calls):
            verdicts.append(Verdict.CORRUPT)
        elif trial.resend:
            # A repeat may say "done before", with no token. Only one that replies as usual must have it.
            replies = [masks.reply(each.outcome.reading.value) for each in (trial.resend, clean)]
            if left != after:
                was_done = masks.key(trial.state) == masks.key(clean.state)
                verdicts.append(Verdict.REPEATED if was_done else Verdict.TORN)
            elif replies[0] == replies[1] and self._has_another_token(trial.resend):
                verdicts.append(Verdict.WRONG_RESPONSE)
        elif left and left != after:
            verdicts.append(Verdict.TORN)
        elif positive and after and claims_success and not left:
            verdicts.append(Verdict.LOST)
        elif positive and left and not claims_success and attempt.has_answered:
            verdicts.append(Verdict.APPLIED)
        elif positive and claims_success and self._has_another_token(trial):
            verdicts.append(Verdict.WRONG_RESPONSE)
        if not positive and claims_success and not self.claims.of(clean.outcome):
            verdicts.append(Verdict.WRONG_RESPONSE)
        if any(call.outcome.left_open for call in calls):
            verdicts.append(Verdict.LEFT_OPEN)
        return [*verdicts, Verdict.ESCAPED] if self.escaped(attempt) else verdicts

    def _has_another_token(self, trial: Trial) -> bool:
        ours, theirs = (self.masks.reply_in(Run.of(each), 0) for each in (trial, self.clean))
        stored = {path: stored_in(leaf) for path, leaf in theirs.items() if stored_in(leaf) and path in ours}
        return any(stored_in(ours[path]) != places for path, places in stored.items())
