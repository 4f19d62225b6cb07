"""Compare one part of two databases, inside SQLite, so that a large table needs no memory."""

import functools
import os
import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any

from effectgate.model import state
from effectgate.model.state import MAX_LISTED_ROWS, Cell, Change, Listing, Long, Row
from effectgate.model.words import Clock, blurred
from effectgate.snapshot.tables import TableQuery, quote

DIGEST = os.urandom(16)  # no stored blob starts with this
Version = TableQuery | None  # of a table: None if that database lacks it


def change_between(database: sqlite3.Connection, old: Version, new: Version, clock: Clock) -> Change:
    table = next(source.table for source in (new, old) if source)
    database.create_function("effectgate_digest", 2, _digest)
    totals, digest, blurred_digest = [0, 0], 0, 0
    listed: tuple[list[Row], list[Row]] = ([], [])
    may_vary = {*table.volatile, *table.clocked}
    for times, *values in _differences(database, old, new):
        added, times = times > 0, abs(times)
        # A sum does not depend on order, and needs no memory. The hash is of text, since -1 and -2 share one.
        digest += times * hash(f"{added}{values}")
        if may_vary:
            blurred_digest += times * hash(repr(blurred(_row(values), table, clock) if added else values))
        totals[added] += times
        if room := MAX_LISTED_ROWS - len(listed[added]):
            listed[added].extend([_shared(_row(values))] * min(times, room))
    gone, new_rows = (Listing(total, tuple(rows)) for total, rows in zip(totals, listed))
    change = Change(table, gone, new_rows, digest)
    if change.is_listed or not may_vary:
        return change
    # Too many rows to mask later, so mask them now. A value that did not change must still count.
    unchanged = [_unchanged(database, old, new, table.columns[n]) for n in sorted(may_vary)]
    return change._replace(digest=hash((blurred_digest, *unchanged)))


def _short(value: str) -> str:
    """SQL that gives a digest for a long value. Sorting would hold ten copies of the value itself."""
    is_readable = f"(typeof({value}) = 'blob' OR CAST('a' AS BLOB) = x'61')"  # a text only in UTF-8
    digest = f"effectgate_digest(typeof({value}), CAST({value} AS BLOB))"
    is_long = f"length({value}) > {state.MAX_VALUE_LENGTH}"
    return f"CASE WHEN {is_long} AND {is_readable} THEN {digest} ELSE {value} END"


def _digest(kind: str, data: bytes) -> bytes:
    length, sha256 = Long.of(state.decode(data) if kind == "text" else data)
    return DIGEST + f"{kind} {length} {sha256}".encode()


def _row(values: Sequence[Any]) -> Row:
    def cell(plain: Cell) -> Cell:
        if not (isinstance(plain.value, bytes) and plain.value.startswith(DIGEST)):
            return plain
        kind, length, sha256 = plain.value.removeprefix(DIGEST).decode().split()
        return Cell(kind, Long(int(length), sha256))

    return tuple(map(cell, state.row_of(values)))


def _unchanged(database: sqlite3.Connection, old: Version, new: Version, column: str) -> int:
    if not old or not new or not new.identity or (old.identity, old.table) != (new.identity, new.table):
        return 0
    same = " AND ".join(f"a.{name} IS b.{name}" for name in map(quote, (*new.identity, column)))
    return int(database.execute(f"SELECT count(*) FROM {new.sql} a, {old.sql} b WHERE {same}").fetchone()[0])


@functools.lru_cache(maxsize=10 * MAX_LISTED_ROWS)
def _shared(row: Row) -> Row:
    """One copy of a row that the states of many trials hold."""
    return row


def _differences(database: sqlite3.Connection, old: Version, new: Version) -> Iterator[Sequence[Any]]:
    """Each row that differs. Its first value says how many more copies the new table has than the old."""

    def rows(sign: int, source: TableQuery) -> str:
        # The unary plus drops the column's affinity, which would convert what is compared.
        cells = ", ".join(f"{_short(f'+a.{quote(c)}')} AS c{n}" for n, c in enumerate(source.table.columns))
        return f"SELECT {sign} AS times, {cells} FROM {source.sql} AS a"

    def without_twin_in(other: TableQuery, source: TableQuery) -> str:
        if not source.identity or source.identity != other.identity:
            return ""
        same = [f"b.{quote(column)} = a.{quote(column)}" for column in source.identity]
        for a, b in zip(map(quote, source.table.columns), map(quote, other.table.columns)):
            same.append(f"(+a.{a} COLLATE BINARY IS +b.{b} AND typeof(a.{a}) = typeof(b.{b}))")
        return f" WHERE NOT EXISTS (SELECT 1 FROM {other.sql} AS b WHERE {' AND '.join(same)})"

    if old and new and len(old.table.columns) == len(new.table.columns):
        numbers = range(len(new.table.columns))
        # Not EXCEPT, which misses duplicates, letter case under NOCASE, and 1 against 1.0.
        yield from database.execute(
            f"SELECT sum(times), {', '.join(f'c{n}' for n in numbers)} "
            f"FROM ({rows(-1, old)}{without_twin_in(new, old)} "
            f"UNION ALL {rows(1, new)}{without_twin_in(old, new)}) "
            f"GROUP BY {', '.join(f'c{n} COLLATE BINARY, typeof(c{n})' for n in numbers)} "
            "HAVING sum(times) <> 0"
        )
        return
    for sign, source in ((-1, old), (1, new)):
        if source:
            yield from database.execute(rows(sign, source))
