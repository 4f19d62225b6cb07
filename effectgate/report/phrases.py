"""Rows, changes and replies, each as one short line of text."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence

from effectgate.model.case import ANY_REPLY, Case, Json
from effectgate.model.outcome import REPR, TYPE, Ending, Outcome, is_exit, is_http
from effectgate.model.state import MAX_LISTED_ROWS, Cell, Change, Listing, Long, Part, Row, shortened

MAX_ROWS = 8
MAX_CELL = 80
MAX_NAMED_CELLS = 3
MAX_PRINTED_LINES = 30
HEARD = ("error_messages", "form_errors", "messages")  # under watch


def printable(text: str) -> str:
    """One line, with no control character that a terminal or XML would act on."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def field(label: str, value: str) -> str:
    return f"  {label:<9}  {value}"


def block(label: str, lines: Iterable[str]) -> Iterator[str]:
    for index, line in enumerate(lines):
        yield field("" if index else label, line).rstrip()


def spaced(blocks: Iterable[list[str]]) -> list[str]:
    """Join the blocks, with an empty line around each that has several lines."""
    lines: list[str] = []
    for own in blocks:
        lines += [*([""] if lines and lines[-1] else []), *own, ""] if len(own) > 1 else own
    return lines


def explanation(traceback: str, printed: str, is_whole: bool) -> Iterator[str]:
    yield from block("traceback", traceback.expandtabs().splitlines())
    yield from block("printed", printed.expandtabs().splitlines() if is_whole else end_of(printed))


def end_of(printed: str) -> list[str]:
    lines = printed.expandtabs().splitlines()
    end = [shortened(line) for line in lines[-MAX_PRINTED_LINES:]]
    if cut := len(lines) - len(end):
        end.insert(0, f"... {counted(cut, 'earlier line')}, which --only shows")
    return end


def reply(outcome: Outcome) -> str:
    if raised := outcome.raised:
        error = ": ".join(filter(None, [raised.names[0], shortened(" ".join(raised.text.split()))]))
        how = f"{brief_reply(outcome)}, from" if outcome.reply else "raises"
        return f"{how} {error}  {raised.place.shown()}".rstrip()
    if outcome.ended is Ending.RETURNED:
        return _as_read(outcome.reading.value) or _returned(outcome.reply)
    status = "" if outcome.exit_status is None else f" with status {outcome.exit_status}"
    return f"none: the process {'was ' * (outcome.ended is Ending.KILLED)}{outcome.ended}{status}"


def brief_reply(outcome: Outcome) -> str:
    value = outcome.reading.value
    if (raised := outcome.raised) and not outcome.reply:
        is_an_exit = "SystemExit" in raised.names
        text = f"exits with {raised.text or 0}" if is_an_exit else f"raises {raised.names[0]}"
        return shortened(text, MAX_CELL)
    if is_http(value):
        body = _returned(value["json"]) if "json" in value and not raised else ""
        where = f"to {value['location']}" if value["location"] else ""
        heard = [f", with {key} {_returned(value[key])}" for key in HEARD if key in value][:1]
        return shortened(f"HTTP {value['status_code']} {where or body}".rstrip(), MAX_CELL) + "".join(heard)
    if is_exit(value):
        return f"exit code {value['exit_code']}"
    return shortened(f"replies {reply(outcome)}", MAX_CELL)


def expected_reply(case: Case) -> str:
    if case.raises:
        return f"raises {case.raises}"
    return "a return, not an exception" if case.response is ANY_REPLY else _returned(case.response)


def _as_read(value: Json) -> str | None:
    """Show an object by its fields, since a repr may say little: a response's leaves out the body."""
    if not isinstance(value, dict) or TYPE not in value or REPR in value:
        return None
    fields = {key: item for key, item in value.items() if not key.startswith(("<", "_"))}
    return f"{value[TYPE]} {shortened(json.dumps(fields, ensure_ascii=False))}"


def _returned(value: Json) -> str:
    if isinstance(value, dict) and TYPE in value and REPR in value:
        return shortened(str(value[REPR]))
    return shortened(json.dumps(value, ensure_ascii=False))


def changes(changed: Mapping[Part, Change], in_brief: bool = False) -> Iterator[str]:
    for part, change in changed.items():
        updates, removed, added = _updates(change)
        phrases = [_some(updates, "; ")] if updates else []
        for how, some in {"deleted": removed, "added": added}.items():
            if some.total:
                phrases.append(f"{how} {_first_row(some, change.table.columns) if in_brief else rows(some)}")
        yield f"{part}  {'; '.join(phrases)}"


def _updates(change: Change) -> tuple[list[str], Listing, Listing]:
    """A phrase for each row that was updated, and the other rows."""
    if not change.is_listed:
        return [], change.removed, change.added
    updates, removed, added = [], list(change.removed.rows), list(change.added.rows)
    for old, new in change.updates:
        cells = zip(change.table.columns, old, new)
        moves = [f"{column} {_cell(a)} -> {_cell(b)}" for column, a, b in cells if a != b]
        updates.append(f"{', '.join(map(_cell, change.table.key_of(new)))}: {', '.join(moves)}")
        removed.remove(old)
        added.remove(new)
    return updates, Listing(len(removed), tuple(removed)), Listing(len(added), tuple(added))


def _first_row(listing: Listing, columns: Sequence[str]) -> str:
    """A wide row would fill the line, so only its first values are shown, by name."""
    cells = [f"{name}={_cell(cell)}" for name, cell in zip(columns, listing.rows[0])][:MAX_NAMED_CELLS]
    more = [counted(len(columns) - len(cells), "more column")] if len(columns) > len(cells) else []
    first = ", ".join([*cells, *(f"and {each}" for each in more)])
    return first if listing.total == 1 else f"{counted(listing.total, 'row')}, such as {first}"


def rows(listing: Listing, beside: Listing | None = None) -> str:
    if listing.total > MAX_LISTED_ROWS:
        return counted(listing.total, "row")
    shown: Sequence[Row] = listing.rows
    if beside and len(shown) > MAX_ROWS:  # rows that agree would crowd out those that do not
        shown = sorted(shown, key=set(beside.rows).__contains__)
    return _some([f"({', '.join(map(_cell, row))})" for row in shown], ", ") or "no rows"


def _some(phrases: Sequence[str], separator: str) -> str:
    more = f" and {len(phrases) - MAX_ROWS:,} more" if len(phrases) > MAX_ROWS else ""
    return separator.join(phrases[:MAX_ROWS]) + more


def _cell(cell: Cell) -> str:
    value = cell.value
    if isinstance(value, Long):
        return f"<{cell.type} of length {value.length}>"
    text = f"x'{value.hex()}'" if isinstance(value, bytes) else "NULL" if value is None else repr(value)
    return shortened(text, MAX_CELL)
