"""What a case's clean runs teach, and when they are no standard to judge its other trials by."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from effectgate.judge.blame import instability, unjudgeable
from effectgate.judge.claims import Claims, Example
from effectgate.judge.clean import UNSTATED_SUCCESS_HINT, has_the_literal_reply
from effectgate.judge.escapes import Work
from effectgate.judge.masks.compare import Masks, learn_masks
from effectgate.model.finding import Doubt
from effectgate.model.history import History, Run
from effectgate.model.outcome import Ending, Outcome
from effectgate.model.state import SCHEMA_TABLE
from effectgate.model.trial import Clean, Trial
from effectgate.model.verdicts import Gate
from effectgate.model.words import Clock
from effectgate.suite.reader import Suite


class Baseline(NamedTuple):
    masks: Mapping[str, Masks]  # by case
    claims: Claims
    work: Work


def learn(histories: Sequence[History], suite: Suite) -> Baseline:
    learned, examples = {}, []
    clock = max((history.clock for history in histories), default=Clock())
    for history in histories:
        runs = [Run.of(trial) for trial in history.clean_runs if not _ends_otherwise(history, trial)]
        faulted = [Run.of(attempt.trial) for attempt in history.attempts or ()]
        own = learned[history.case.id] = learn_masks([runs] if runs else [], history.held, clock, faulted)
        if history.is_example and history.clean.outcome.ended is Ending.RETURNED:
            values = [outcome.reading.value for run in runs for outcome in filter(None, run.outcomes)]
            examples.append(Example(history.case, own, values[0], list(map(own.reply, values))))
    successes, refusals = ([e for e in examples if e.case.positive is kind] for kind in (True, False))
    source = suite.program.function.label.rpartition(":")[0] or "app.py"
    work = Work(history.clean.outcome for history in histories if history.case.positive)
    return Baseline(learned, Claims(successes, refusals, source), work)


def relearn(baseline: Baseline, history: History, suite: Suite) -> Baseline:
    """The standards, now that one case has had more trials."""
    own, claims = learn([history], suite), baseline.claims

    def replaced(old: Sequence[Example], new: Sequence[Example]) -> list[Example]:
        return [new[0] if example.case.id == history.case.id else example for example in old]

    successes, refusals = (
        replaced(claims.successes, own.claims.successes),
        replaced(claims.refusals, own.claims.refusals),
    )
    claims = claims._replace(successes=successes, refusals=refusals)
    return baseline._replace(masks={**baseline.masks, **own.masks}, claims=claims)


def doubts_about(history: History, baseline: Baseline, suite: Suite) -> list[Doubt]:
    case = history.case
    reason = next(_disagreements(history, baseline.masks[case.id], suite), None)
    doubts = [Doubt(Gate.FAULTS, reason, Clean(case.id))] if reason else []
    # Watch judges each call by itself, and one that fails has no success to be mistaken for.
    needs_a_success = suite.program.success is None and any(each.positive for each in suite.cases)
    if unseen := _unseen(history):
        remedy = "the gate sees only sqlite3 and its copies, in the call's own process; use --gate effects"
        doubts.append(Doubt(Gate.FAULTS, f"{unseen}: {remedy}"))
    elif needs_a_success and (doubt := _doubt_about_success(history, baseline.claims)):
        doubts.append(doubt)
    return doubts


def _doubt_about_success(history: History, claims: Claims) -> Doubt | None:
    case, clean = history.case, history.clean.outcome
    if not claims.successes:
        return Doubt(Gate.FAULTS, 'no positive case shows what success looks like; fix one, or set "success"')
    if case.positive or case.states_its_reply or clean.reading.value is None or not claims.of(clean):
        return None
    reason = f"this request must be rejected, and gets the reply of a success. {UNSTATED_SUCCESS_HINT}"
    return Doubt(Gate.FAULTS, reason, Clean(case.id))


def _disagreements(history: History, own: Masks, suite: Suite) -> Iterator[str]:
    first = history.clean
    for again in history.repeats:
        if reason := _ends_otherwise(history, again):
            yield reason
        elif own.key(again.state) != own.key(first.state):
            yield instability(first.state, again.state, own, suite.volatile)
        elif again.outcome.statement_count != first.outcome.statement_count:
            yield (
                "the code took another path in a second clean run, so a fault may miss its statement; "
                "make it run the same statements each time"
            )


def _ends_otherwise(history: History, again: Trial) -> str | None:
    def manner(outcome: Outcome) -> tuple[object, ...]:
        return outcome.manner, outcome.left_open, has_the_literal_reply(outcome, history.case)

    if reason := unjudgeable(again.outcome, again.state):
        return reason
    if manner(again.outcome) != manner(history.clean.outcome):
        return "clean runs differ in how they end; make the code repeatable"
    return None


def _unseen(history: History) -> str | None:
    plan = history.plan
    if plan.outcome.other_driver:
        return f"the code opens the database through {plan.outcome.other_driver}"
    if history.case.positive and not plan.outcome.sql_count:
        return "the call ran no statement that could be seen"
    written = {name for statement in plan.outcome.statements for name in statement.writes}
    for part, change in plan.state.changes.items():
        if change.table.ordinary and part.file is None and written.isdisjoint((part.name, SCHEMA_TABLE)):
            return f"{part} was changed by no statement that could be seen"
    return None
