"""Does a reply claim success? The suite's `success` says, or else the replies of clean runs do."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from effectgate.judging import replies
from effectgate.judging.blame import instability, unjudgeable
from effectgate.judging.clean import has_the_literal_reply
from effectgate.judging.findings import Doubt
from effectgate.judging.history import History
from effectgate.state.values import SCHEMA_TABLE
from effectgate.suite.values import Json, Suite
from effectgate.trials.names import Clean
from effectgate.trials.values import Trial
from effectgate.verdicts import Gate
from effectgate.worker.messages import Ending, Outcome


class Claims(NamedTuple):
    success: Mapping[str, Json] | None
    examples: Mapping[str, Sequence[Json]]  # replies that are successes, by positive case
    rejections: frozenset[str] = frozenset()  # replies that no later example may make a success

    def succeeded(self, outcome: Outcome) -> bool:
        if outcome.ended is not Ending.RETURNED:
            return False
        if self.success is not None:
            return replies.contains(outcome.reply, self.success)
        return replies.spelled(outcome.reply) not in self.rejections and any(
            replies.is_like(outcome.reply, examples) for examples in self.examples.values()
        )

    def with_next_number(self, case_id: str, outcome: Outcome) -> "Claims":
        """A second caller gets the next id, or a lower balance. Other words may be a rejection."""
        examples = self.examples.get(case_id, ())
        plain = [replies.without_numbers(example) for example in examples]
        if outcome.ended is Ending.RETURNED and replies.is_like(
            replies.without_numbers(outcome.reply), plain
        ):
            return self._replace(examples={**self.examples, case_id: (*examples, outcome.reply)})
        return self


def learn(histories: Sequence[History], suite: Suite) -> Claims:
    examples = {
        history.case.id: [
            trial.outcome.reply
            for trial in (history.clean, *history.repeats)
            if not _ends_otherwise(history, trial, suite)
        ]
        for history in histories
        if history.is_example
    }
    claims = Claims(suite.success, examples)
    if suite.success is not None:  # it decides alone, so no rejection need be remembered
        return claims
    outcomes = [
        trial.outcome
        for history in histories
        if history.attempts is not None and not doubts_about(history, claims, suite)
        for trial in (history.clean, *(attempt.trial for attempt in history.attempts))
    ]
    rejections = [o.reply for o in outcomes if o.ended is Ending.RETURNED and not claims.succeeded(o)]
    return claims._replace(rejections=frozenset(map(replies.spelled, rejections)))


def doubts_about(history: History, claims: Claims, suite: Suite) -> list[Doubt]:
    """Why the clean runs of this case are no standard to judge its other trials by."""
    reason = next(_disagreements(history, suite), None)
    doubts = [Doubt(Gate.FAULTS, reason, Clean(history.case.id))] if reason else []
    if unseen := _unseen(history):
        remedy = "the gate sees only Python's sqlite3 module in the call's own process; use --gate effects"
        doubts.append(Doubt(Gate.FAULTS, f"{unseen}: {remedy}"))
    elif claims.success is None and not claims.examples:
        doubts.append(
            Doubt(Gate.FAULTS, 'no positive case shows what success looks like; fix one, or set "success"')
        )
    return doubts


def _disagreements(history: History, suite: Suite) -> Iterator[str]:
    first = history.clean
    for again in history.repeats:
        if reason := _ends_otherwise(history, again, suite):
            yield reason
        elif again.state.key != first.state.key:
            yield instability(first.state, again.state, suite.volatile)
        elif again.outcome.statement_count != first.outcome.statement_count:
            yield (
                "the code took another path in a second clean run, so a fault may miss its statement; "
                "make it run the same statements each time"
            )


def _ends_otherwise(history: History, again: Trial, suite: Suite) -> str | None:
    def manner(outcome: Outcome) -> tuple[object, ...]:
        literal = has_the_literal_reply(outcome, history.case)
        marked = suite.success and replies.contains(outcome.reply, suite.success)
        return (outcome.ended, outcome.raised and outcome.raised.names, outcome.left_open, literal, marked)

    if reason := unjudgeable(again.outcome, again.state):
        return reason
    if manner(again.outcome) != manner(history.clean.outcome):
        return "clean runs differ in how they end; make the code repeatable"
    return None


def _unseen(history: History) -> str | None:
    plan = history.plan
    if history.case.positive and not plan.outcome.statements:
        return "the call ran no statement that could be seen"
    written = {name for statement in plan.outcome.statements for name in statement.writes}
    for part, change in plan.state.changes.items():
        if change.table.ordinary and part.file is None and written.isdisjoint((part.name, SCHEMA_TABLE)):
            return f"{part} was changed by no statement that could be seen"
    return None
