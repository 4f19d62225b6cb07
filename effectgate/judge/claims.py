"""Does a reply claim success? The suite's `success` decides, or else the rules in `Claims.of`."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from effectgate.judge import replies
from effectgate.judge.masks.compare import Leaves, Masks
from effectgate.model.case import Case, Json
from effectgate.model.errors import Cause, Doubt, because
from effectgate.model.outcome import Outcome, is_exit, same

MARKERS = ("ok", "success", "status")
ERRORS = ("error", "errors")
MAX_MARK_LENGTH = 60

Claim = bool | None  # True for success, False for failure, None if it is unclear


class Example(NamedTuple):
    """What one case replied in its clean runs."""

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
