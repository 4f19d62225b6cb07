"""The baseline is what the clean runs show: which values vary, and which replies claim success.

If a case's clean runs disagree with each other, its trials under a fault can't be judged.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from effectgate.judge import blame, escapes, replies
from effectgate.judge.clean import has_the_literal_reply
from effectgate.judge.masks.compare import Leaves, Masks, learn_masks
from effectgate.model.case import Case, Expected, Json
from effectgate.model.errors import Cause, Doubt, because
from effectgate.model.history import History, Run
from effectgate.model.outcome import Ending, Outcome, is_exit, same
from effectgate.model.policy import Policy
from effectgate.model.state import SCHEMA_TABLE
from effectgate.model.trial import Clean, Trial
from effectgate.model.words import Clock

MARKERS = ("ok", "success", "status")
ERRORS = ("error", "errors")
MAX_MARK_LENGTH = 60

Claim = bool | None  # True for success, False for failure, None if it is unclear


class Example(NamedTuple):  # what one case replied in its clean runs
    case: Case
    masks: Masks
    value: Json  # the first reply, as read
    variants: Sequence[Leaves]  # the reply of each clean run, with its times and tokens masked

    def matches(self, value: Json) -> bool:
        return self.masks.reply(value) in self.variants


class Claims(NamedTuple):
    successes: Sequence[Example]  # of positive cases
    refusals: Sequence[Example]  # of negative ones

    def of(self, outcome: Outcome) -> Claim:
        """The first rule that fits decides. For a reply that fits none, ask the user: don't add a rule."""
        value, stated = outcome.reading
        if not outcome.needs_the_table_of_claims:
            return bool(stated)
        if any(example.matches(value) for example in self.successes):
            return True
        if any(example.matches(value) for example in self.refusals):
            return False
        clean = [example.value for example in self.successes]
        if marked := set(self._marks(value)):
            return marked.pop() if len(marked) == 1 else None
        if replies.is_a_rejection(value) and not any(map(replies.is_a_rejection, clean)):
            return False
        if _has_error(value) and not any(map(_has_error, clean)):
            return False
        return False if _is_empty(value) and not any(map(_is_empty, clean)) else None

    def _marks(self, value: Json) -> Iterator[bool]:
        def marks(examples: Sequence[Example], key: str) -> list[Json]:
            return [replies.fields(e.value)[key] for e in examples if key in replies.fields(e.value)]

        for key, mark in replies.fields(value).items():
            if key in MARKERS and (clean := marks(self.successes, key)):
                if not any(same(mark, other) for other in clean):
                    yield False
                elif not any(same(mark, other) for other in marks(self.refusals, key)):
                    yield True  # a value that rejections also return can't prove success

    def question(self, outcome: Outcome, case: Case) -> Doubt:
        """For an unclear reply: that reply, a success, and the `success` key that would tell them apart."""
        value = outcome.reading.value
        if not self.successes:
            return because(Cause.UNCLEAR_REPLY, replies.shown(value))
        clean = next((e for e in self.successes if e.case.id == case.id), self.successes[0]).value
        marks, unclear, theirs = self._constants(), replies.leaves(value), replies.leaves(clean)
        telling = [path for path in marks if unclear.get(path) != theirs[path]]
        mark = json.dumps(_only(clean, (telling or marks)[0]), ensure_ascii=False) if marks else None
        return because(Cause.UNCLEAR_REPLY, *replies.both_shown(value, clean), mark, bool(telling))

    def _constants(self) -> list[replies.Path]:
        """The parts that are the same in every success, apart from ids, amounts and echoed arguments."""
        first = self.successes[0]
        variants = [leaves for example in self.successes for leaves in example.variants]
        request = set(replies.leaves(dict(first.case.arguments)).values())

        def is_word(path: replies.Path, text: str) -> bool:
            return path[-1] == "status_code" or bool(re.fullmatch(rf"\D{{1,{MAX_MARK_LENGTH}}}", text))

        parts = replies.leaves(first.value)
        keyed = [p for p in parts if p and all(isinstance(k, str) and k[:1] not in ("<", "_") for k in p)]
        own = [p for p in keyed if parts[p].value not in (None, "[]", "{}") and parts[p] not in request]
        words = [path for path in own if is_word(path, str(parts[path].value))]
        return [path for path in words if all(leaves.get(path) == parts[path] for leaves in variants)]


def _is_empty(value: Json) -> bool:
    """An exit with code 0 counts as empty, since a command that just returns has that code too."""
    return not value or is_exit(value)


def _has_error(value: Json) -> bool:
    return any(replies.fields(value).get(key) for key in ERRORS)


def _only(value: Json, path: replies.Path) -> Json:
    """The reply, with nothing but this one value."""
    return {path[0]: _only(value[path[0]], path[1:])} if path else value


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
