"""Replace each secret in a report or an error, before it is shown. Judging has seen the real values."""

import bisect
import html
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus

from effectgate.model import errors, finding, outcome
from effectgate.model.state import CUT, Change, Part, State, decode
from effectgate.model.statement import Frame, Place
from effectgate.redact.search import MIN_LENGTH, secrets_in

# A report needs these as they are, even if a test uses one as its password.
OWN_WORDS = ("password", "status_code", "location", "exit_code", outcome.HTTP, "rewritten")
FEW = 300
HALF_A_CHARACTER = re.compile("[\ud800-\udc7f\udd00-\udfff]")  # JSON allows these; UTF-8 does not


def hidden_in_report(report: finding.Report, remarks: outcome.Remarks) -> finding.Report:
    columns, names = dict(remarks.columns), [report.implementation]
    names += report.calls.writers if report.calls else ()
    for each in _inside(report, set()):
        if isinstance(each, State):
            columns |= {str(part): table.columns for part, table in each.tables.items()}
        elif isinstance(each, Place):
            names += [*each.lines, *each.application]
    for result in report.results:  # under watch, an id also has the test's parameters and the request's path
        names.append(result.case.origin.test.partition("[")[0] or result.case.id)
        names.append(result.case.origin.endpoint)
    names += [name for table, its_columns in columns.items() for name in (table, *its_columns)]
    secrets = remarks.secrets | secrets_in(report, columns)
    return Hider(secrets, names).value(report) if secrets else report


def hidden_in_error(error: errors.CannotRun, remarks: outcome.Remarks) -> errors.CannotRun:
    texts = [str(error), error.traceback, error.printed]
    reason, traceback, printed = Hider(remarks.secrets | secrets_in(texts), ()).value(texts)
    return errors.CannotRun(reason, traceback, printed)


def _inside(value: object, seen: set[int]) -> Iterator[object]:
    if isinstance(value, (tuple, list, dict)) and not isinstance(value, Change) and id(value) not in seen:
        seen.add(id(value))
        yield value
        for member in value.values() if isinstance(value, dict) else value:
            yield from _inside(member, seen)


class Hider:
    """Each secret gets a number, so that a report still shows which values are equal."""

    def __init__(self, secrets: Iterable[str], names: Iterable[str]) -> None:
        # A test's password may be "wrong_password". If a test's name has that too, hiding it gains nothing.
        self.names = "\0".join({*names, *OWN_WORDS})
        self.spellings = {each: secret for secret in sorted(secrets) for each in _spellings(secret)}
        self.in_order = sorted(self.spellings)
        self.lengths: dict[str, set[int]] = {}  # of the spellings, by how they start
        for spelling in self.spellings:
            self.lengths.setdefault(spelling[:MIN_LENGTH], set()).add(len(spelling))
        self.numbers: dict[str, int] = {}
        self.done: dict[int, tuple[object, Any]] = {}  # findings share values; each is kept to hold its id

    def value(self, value: Any) -> Any:
        """Copy a value of any depth, with its secrets hidden."""
        if id(value) not in self.done:
            self.done[id(value)] = value, self._copy_of(value)
        return self.done[id(value)][1]

    def _copy_of(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if type(value) in (bytes, int):
            text = decode(value) if isinstance(value, bytes) else str(value)
            if (hidden := self.text(text)) == text or (type(value) is int and text not in self.spellings):
                return value
            return hidden
        if isinstance(value, dict):
            return {self.value(key): self.value(item) for key, item in value.items()}
        if isinstance(value, (tuple, list, frozenset)) and not isinstance(value, (Part, Place, Frame)):
            return getattr(value, "_make", type(value))(map(self.value, value))
        return value

    def text(self, text: str) -> str:
        pieces, end = [], 0
        # With few secrets, a search for each is quicker than a look at each position of the text.
        may_have_one = len(self.lengths) > FEW or any(beginning in text for beginning in self.lengths)
        for start in range(len(text)) if may_have_one else ():
            is_likely = start >= end and text[start : start + MIN_LENGTH] in self.lengths
            if is_likely and (found := self._secret_at(text, start)):
                number = self.numbers.setdefault(found[0], len(self.numbers) + 1)
                pieces += [text[end:start], f"<secret {number}>"]
                end = start + found[1]
        return "".join([*pieces, text[end:]])

    def _secret_at(self, text: str, start: int) -> tuple[str, int] | None:
        """The longest secret that starts here, and how many characters of the text it takes up."""
        lengths = sorted(self.lengths[text[start : start + MIN_LENGTH]], reverse=True)
        found = [(self.spellings.get(piece := text[start : start + n]), len(piece)) for n in lengths]
        # A worker shortens a long statement or message, and may have cut through a secret.
        if (cut := text.find(CUT, start + MIN_LENGTH, start + lengths[0] + len(CUT))) >= 0:
            index = bisect.bisect_left(self.in_order, beginning := text[start:cut])
            whole = [each for each in self.in_order[index : index + 1] if each.startswith(beginning)]
            found[:0] = [(self.spellings[each], len(beginning)) for each in whole]
        return next(((secret, n) for secret, n in found if secret and secret not in self.names), None)


def _spellings(secret: str) -> set[str]:
    """The ways that SQL, Python, JSON, a URL and HTML may write a secret, as text and as bytes."""
    data = HALF_A_CHARACTER.sub("?", secret).encode("utf-8", "surrogateescape")
    spellings = {secret, data.hex(), data.hex().upper()}
    if secret.isascii() and secret.isalnum():
        return spellings
    quoted = [repr(secret), repr(data)[1:], json.dumps(secret), json.dumps(secret, ensure_ascii=False)]
    spellings |= {each[1:-1] for each in quoted} | {quote(data), quote_plus(data), html.escape(secret)}
    return spellings | {secret.replace("'", "''")}
