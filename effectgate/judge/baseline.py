"""The baseline is what the clean runs show: which values vary, and how a success replies.

If a case's clean runs disagree with each other, its trials under a fault can't be judged.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from effectgate.judge import blame, escapes
from effectgate.judge.claims import Claims, Example
from effectgate.judge.clean import has_the_literal_reply
from effectgate.judge.masks.compare import Masks, learn_masks
from effectgate.model.case import Expected
from effectgate.model.errors import Cause, Doubt, because
from effectgate.model.history import History, Run
from effectgate.model.outcome import Ending, Outcome
from effectgate.model.policy import Policy
from effectgate.model.state import SCHEMA_TABLE
from effectgate.model.trial import Clean, Trial
from effectgate.model.words import Clock


class Baseline(NamedTuple):
    masks: Mapping[str, Masks]  # by case
    claims: Claims
    work: escapes.Work


def learn(histories: Sequence[History]) -> Baseline:
    learned, examples = {}, []
    clock = max((history.clock for history in histories), default=Clock())
    for history in histories:
        runs = [Run.of(trial) for trial in history.clean_runs if not _ends_otherwise(history, trial)]
        faulted = [Run.of(attempt.trial) for attempt in history.attempts or () if not attempt.whole]
        own = learned[history.case.id] = learn_masks([runs] if runs else [], history.held, clock, faulted)
        if history.is_example and history.clean.outcome.ended is Ending.RETURNED:
            values = [outcome.reading.value for run in runs for outcome in filter(None, run.outcomes)]
            examples.append(Example(history.case, own, values[0], list(map(own.reply, values))))
    successes, refusals = ([e for e in examples if e.case.positive is kind] for kind in (True, False))
    work = escapes.Work(history.clean.outcome for history in histories if history.case.positive)
    return Baseline(learned, Claims(successes, refusals), work)


def relearn(baseline: Baseline, history: History) -> Baseline:
    """The baseline, now that one case has had more trials."""
    own = learn([history])
    new = {example.case.id: example for examples in own.claims for example in examples}
    claims = Claims(*([new.get(old.case.id, old) for old in examples] for examples in baseline.claims))
    return baseline._replace(masks={**baseline.masks, **own.masks}, claims=claims)


def doubts_about(history: History, baseline: Baseline, policy: Policy) -> list[Doubt]:
    case = history.case
    found = (_differences(history, again, baseline.masks[case.id], policy) for again in history.repeats)
    doubts = [doubt._replace(trial=Clean(case.id)) for doubt in next(filter(None, found), [])]
    if doubt := _unseen(history) or _doubt_about_success(history, baseline.claims, policy):
        doubts.append(doubt)
    return doubts


def _doubt_about_success(history: History, claims: Claims, policy: Policy) -> Doubt | None:
    case, clean = history.case, history.clean.outcome
    if policy.success or case.expects is Expected.EITHER:  # then no other case needs to show a success
        return None
    if not claims.successes:
        return because(Cause.NO_SUCCESS)
    if case.positive or case.states_its_reply or clean.reading.value is None or not claims.of(clean):
        return None
    return Doubt(Cause.REJECTION_LOOKS_ACCEPTED, trial=Clean(case.id))


def _differences(history: History, again: Trial, masks: Masks, policy: Policy) -> list[Doubt]:
    """How a later clean run differs from the first."""
    first = history.clean
    if doubt := _ends_otherwise(history, again):
        return [doubt]
    if masks.key(again.state) != masks.key(first.state):
        return list(blame.instability(first.state, again.state, masks, policy.volatile))
    return [because(Cause.STATEMENTS_VARY)] * (again.outcome.statement_count != first.outcome.statement_count)


def _ends_otherwise(history: History, again: Trial) -> Doubt | None:
    def manner(outcome: Outcome) -> tuple[object, ...]:
        return outcome.manner, outcome.left_open, has_the_literal_reply(outcome, history.case)

    differs = manner(again.outcome) != manner(history.clean.outcome)
    return blame.unjudgeable(again.outcome, again.state) or (because(Cause.ENDINGS_VARY) if differs else None)


def _unseen(history: History) -> Doubt | None:
    plan = history.plan
    if plan.outcome.other_driver:
        return because(Cause.OTHER_DRIVER, plan.outcome.other_driver)
    if history.case.positive and not plan.outcome.sql_count:
        return because(Cause.NO_STATEMENT)
    written = {name for statement in plan.outcome.statements for name in statement.writes}
    for part, change in plan.state.changes.items():
        if change.table.ordinary and part.file is None and written.isdisjoint((part.name, SCHEMA_TABLE)):
            return because(Cause.UNSEEN_CHANGE, str(part))
    return None
