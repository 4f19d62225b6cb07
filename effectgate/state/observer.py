"""Read durable state, and tell two states apart."""

import json
import math
import os
import re
import sqlite3
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from effectgate.trials import folders
from effectgate.values import (
    INDEX_SUFFIX,
    MAX_LISTED_ROWS,
    SCHEMA,
    USER_VERSION,
    Change,
    Json,
    Listing,
    Row,
    State,
    Table,
)

LONG_VALUE = 1000
TYPE_NAMES = {int: "integer", float: "real", str: "text", bytes: "blob"}
CLOCK_DEFAULT = (
    r"(?i)^current_(time|date)|\(.*('now'|\"now\"|current_(time|date))"
    r"|\b(unixepoch|julianday|datetime|date|time)\(\s*('subsec\w*')?\)|strftime\('[^']*'\)"
)
# These change as an index is merged or rebuilt, also when the content does not.
SHADOW_TABLES = {
    "fts3": "content segments segdir",
    "fts4": "content segments segdir docsize stat",
    "fts5": "content data idx docsize",
    "rtree": "node parent rowid",
}


class Source(NamedTuple):
    """How to read one table."""

    sql: str
    table: Table
    identity: tuple[str, ...] = ()  # indexed columns by which a row finds its twin


def quote(name: str, mark: str = '"') -> str:
    return mark + name.replace(mark, mark * 2) + mark


def encode(cells: Iterable[object], masked: Collection[int] = ()) -> Row:
    """A row as JSON text. A masked value keeps its type, and whether it is NULL or empty."""
    return json.dumps([_masked(c) if n in masked else _cell(c) for n, c in enumerate(cells)])


def _cell(value: object) -> Json:
    if isinstance(value, (str, bytes)) and len(value) > LONG_VALUE:
        import hashlib  # loading OpenSSL slows the start and every fork, and most runs never get here

        data = value.encode("utf-8", "surrogatepass") if isinstance(value, str) else value
        return {TYPE_NAMES[type(value)]: len(value), "sha256": hashlib.sha256(data).hexdigest()}
    if isinstance(value, float) and math.isinf(value):
        return {"real": str(value)}
    return {"hex": value.hex()} if isinstance(value, bytes) else value


def _masked(value: object) -> Json:
    return _cell(value) if value in (None, "", b"") else {"volatile": TYPE_NAMES[type(value)]}


def mask(row: Row, masked: Collection[int]) -> Row:
    """What encode would have made of this row with a mask."""

    def sample(cell: Json) -> object:
        if not isinstance(cell, dict):
            return cell
        return "text" if "text" in cell else 1.0 if "real" in cell else b"." * (cell != {"hex": ""})

    cells = enumerate(json.loads(row))
    return json.dumps([_masked(sample(cell)) if n in masked else cell for n, cell in cells])


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")  # invalid UTF-8 is a value like any other


def listing(cursor: sqlite3.Cursor, table: str, limit: int = MAX_LISTED_ROWS) -> Listing:
    """A table as this cursor's connection sees it, whatever factories the user has set."""
    connection, cursor.row_factory = cursor.connection, None
    users_factory, connection.text_factory = connection.text_factory, _text
    try:
        # A bare column would go through the user's converters.
        columns = ", ".join("+" + quote(column[1]) for column in _columns(cursor, "main", table))
        cursor.execute(f"SELECT {columns} FROM {quote(table)} NOT INDEXED LIMIT {limit}")
        rows = tuple(map(encode, cursor))
        if len(rows) < limit:
            return Listing(len(rows), rows)
        return Listing(cursor.execute(f"SELECT count(*) FROM {quote(table)}").fetchone()[0], rows)
    finally:
        connection.text_factory = users_factory


class Observer:
    """Reads folders through connections of its own, once the process is gone."""

    def __init__(self, database: str, volatile: Collection[str], ignore: Collection[str]) -> None:
        self.database, self.volatile, self.ignore = database, volatile, ignore
        self.remembered: dict[tuple[object, ...], State] = {}

    def state(self, folder: str, start: str, start_varies: bool = False) -> State:
        """How `folder` differs from `start`."""
        folders.recover(folder)
        parts = []
        for name in sorted({*folders.databases(folder), *folders.databases(start)}):
            new, old = os.path.join(folder, name), os.path.join(start, name)
            if folders.has_journal(new):  # its own bytes do not tell all
                parts.append(self._compare(name, new, old))
            elif not folders.same_bytes(new, old):
                key = (name, _file_hash(new), _file_hash(old) if start_varies else ())
                if key not in self.remembered:
                    self.remembered[key] = self._compare(name, new, old)
                parts.append(self.remembered[key])
        return State(
            changes={name: change for part in parts for name, change in part.changes.items()},
            tables={name: table for part in parts for name, table in part.tables.items()},
            damage=tuple(line for part in parts for line in part.damage),
            unreadable=tuple(line for part in parts for line in part.unreadable),
            notes=tuple(line for part in parts for line in part.notes),
        )

    def tables(self, folder: str) -> dict[str, Table]:
        found: dict[str, Table] = {}
        for name in folders.databases(folder):
            with closing(_open(os.path.join(folder, name))) as database:
                sources = self._sources(database, "main", name)
            found |= {label: source.table for label, source in sources.items()}
        return found

    def listings(self, folder: str, limits: Mapping[str, int]) -> dict[str, Listing]:
        """The first rows of each of these tables that exists."""
        found = {}
        for name in folders.databases(folder) if limits else ():
            prefix = self._prefix(name)
            path = os.path.join(folder, name)
            with closing(_open(path)) as database, suppress(sqlite3.DatabaseError):
                _stand_in_for_collations(database, "main")
                for label, limit in limits.items():
                    with suppress(sqlite3.DatabaseError, ValueError):
                        if label.startswith(prefix):
                            found[label] = listing(database.cursor(), label[len(prefix) :], limit)
        return found

    def _prefix(self, file: str) -> str:
        return "" if file == self.database else file + ":"

    def _compare(self, file: str, new: str, old: str) -> State:
        try:
            damage, notes = _new_damage(file, new, old)
            with closing(_open(new)) as database:
                database.execute("ATTACH ? AS start", (_read_only(old),))
                before, after = (self._sources(database, s, file) for s in ("start", "main"))
                changes = {}
                for label in sorted(before.keys() | after.keys()):
                    if label.removesuffix(INDEX_SUFFIX) not in self.ignore:
                        change = _change(database, before.get(label), after.get(label))
                        if change.removed.total or change.added.total:
                            changes[label] = change
                tables = {label: source.table for label, source in after.items()}
                return State(changes, tables, damage, notes=notes)
        except (sqlite3.Error, UnicodeError) as error:
            if type(error) is sqlite3.DatabaseError:  # malformed, or not a database any more
                return State({}, {}, damage=(f"{file}: {error}",))
            return State({}, {}, unreadable=(f"{file}: {error}",))

    def _sources(self, database: sqlite3.Connection, schema: str, file: str) -> dict[str, Source]:
        _stand_in_for_collations(database, schema)
        prefix = self._prefix(file)
        counted = f"FROM {schema}.sqlite_master WHERE name NOT LIKE 'sqlite!_%' ESCAPE '!'"
        ignored = [quote(n[len(prefix) :], "'") for n in self.ignore if n.startswith(prefix)]
        version = database.execute(f"PRAGMA {schema}.user_version").fetchone()[0]
        sources = {
            SCHEMA: Source(
                f"(SELECT type, name, sql {counted} AND tbl_name NOT IN ({', '.join(ignored)}))",
                Table(("type", "name", "sql"), (0, 1), (), False),
            ),
            USER_VERSION: Source(f"(SELECT {version} AS value)", Table(("value",), (), (), False)),
        }
        shadows: list[str] = []
        query = f"SELECT name, sql, rootpage {counted} AND type = 'table'"
        for name, sql, page in database.execute(query).fetchall():
            if page:
                sources[name] = self._source(database, schema, name, sql, prefix)
                continue
            # Without its module a virtual table can't be read, and its shadow tables stand in.
            with suppress(sqlite3.OperationalError):
                found = re.search(r"(?i)\bUSING\s+[\"'`]?(fts[345]\b|rtree)", sql)
                module = found[1].lower() if found else ""
                source = self._source(database, schema, name, sql, prefix, module)
                if module in ("fts4", "fts5") and re.search(r"(?i)\bcontent\s*=", sql):
                    sources[name + INDEX_SUFFIX] = _search_index(database, schema, name, module)
                    sources[name] = source._replace(sql=f"(SELECT rowid, * FROM {source.sql} LIMIT 0)")
                elif module:
                    sources[name] = source
                shadows += [f"{name}_{end}" for end in SHADOW_TABLES.get(module, "").split()]
        return {prefix + name: source for name, source in sources.items() if name not in shadows}

    def _source(
        self,
        database: sqlite3.Connection,
        schema: str,
        name: str,
        sql: str,
        prefix: str,
        module: str | None = None,
    ) -> Source:
        table = f"{schema}.{quote(name)}"
        about = _columns(database.cursor(), schema, name)
        if module and module.startswith("fts"):  # here the rowid is content: the document's id
            about.append((0, "rowid", "", 0, None, 1, 0))
        columns = tuple(column[1] for column in about)
        primary_key = tuple(n for n, column in enumerate(about) if column[5])
        masked = tuple(
            n
            for n, column in enumerate(about)
            if f"{prefix}{name}.{column[1]}" in self.volatile
            or (column[4] and re.search(CLOCK_DEFAULT, column[4]))
        )
        identity: tuple[str, ...] = ()
        if "_rowid_" not in map(str.lower, columns) and _can_read(database.cursor(), "_rowid_", table):
            identity = ("_rowid_",)
        elif re.search(r"(?i)WITHOUT\s+ROWID[\s\w,]*$", sql) and "COLLATE" not in sql.upper():
            identity = tuple(columns[n] for n in primary_key)
        ordinary = module is None
        return Source(table, Table(columns, primary_key, masked, ordinary), identity if ordinary else ())


def _open(path: str) -> sqlite3.Connection:
    present = os.path.isfile(path) and not os.path.islink(path)
    database = sqlite3.connect(folders.uri(path, "mode=rw") if present else ":memory:", uri=True)
    database.text_factory = _text
    return database


def _file_hash(path: str) -> tuple[int, ...]:
    """Python's own 64-bit hash of each chunk. It need only hold within this process."""
    with suppress(FileNotFoundError, IsADirectoryError), open(path, "rb") as file:
        return tuple(map(hash, iter(lambda: file.read(folders.CHUNK), b"")))
    return ()


def _columns(cursor: sqlite3.Cursor, schema: str, name: str) -> list[Json]:
    """Rows of table_xinfo, since table_info leaves out generated columns."""
    about = cursor.execute(f"PRAGMA {schema}.table_xinfo({quote(name)})").fetchall()
    # The last field is 1 for a module's own column, and 2 for one that is computed when it is
    # read. That may need a function of the application's, and follows from the others anyway.
    computed = any(column[6] == 2 for column in about)
    left_out = (1, 2) if computed and not _can_read(cursor, "*", f"{schema}.{quote(name)}") else (1,)
    return [column for column in about if column[6] not in left_out]


def _can_read(cursor: sqlite3.Cursor, columns: str, table: str) -> bool:
    try:
        cursor.execute(f"SELECT {columns} FROM {table} LIMIT 0")
    except sqlite3.OperationalError:
        return False
    return True


def _stand_in_for_collations(database: sqlite3.Connection, schema: str) -> None:
    """A table that names one of the application's collations can't be scanned without it."""
    for (sql,) in database.execute(f"SELECT sql FROM {schema}.sqlite_master").fetchall():
        for quoted, bare in re.findall(r"(?i)COLLATE\s*(?:[\"'`\[]([^\"'`\]]+)|(\w+))", sql or ""):
            if (quoted or bare).upper() not in ("BINARY", "NOCASE", "RTRIM"):
                database.create_collation(quoted or bare, lambda a, b: (a > b) - (a < b))


def _search_index(database: sqlite3.Connection, schema: str, name: str, module: str) -> Source:
    """The words of a full-text table that holds no content. Its rows would show another table's."""
    view = quote(f"{schema} {name}")
    reader = f"fts5vocab({schema}, {quote(name)}, instance)"
    if module == "fts4":
        reader = f"fts4aux({schema}, {quote(name)})"
    database.execute(f"CREATE VIRTUAL TABLE temp.{view} USING {reader}")
    columns = [c[0] for c in database.execute(f"SELECT * FROM temp.{view} LIMIT 0").description]
    return Source(f"temp.{view}", Table(tuple(columns), (), (), False))


def _read_only(path: str) -> str:
    return folders.uri(path, "immutable=1") if os.path.isfile(path) else ":memory:"


def _new_damage(file: str, new: str, old: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Problems that the start lacks, or else a note on why they could not be looked for."""

    def problems(connection: sqlite3.Connection) -> Counter[str]:
        rows = connection.execute("PRAGMA integrity_check(1000000)")
        return Counter(line for (text,) in rows for line in text.splitlines() if line != "ok")

    try:
        with closing(_open(new)) as database:  # its own: a stand-in collation would fail the check
            found = problems(database)
        if found:
            # SQLite skips CHECK constraints in a read-only file, so the start needs a copy.
            start = sqlite3.connect(_read_only(old), uri=True)
            with closing(start), closing(sqlite3.connect("")) as copy:
                start.backup(copy)
                found -= problems(copy)
    except sqlite3.OperationalError as error:
        return (), (f"integrity_check could not run on {file} ({error})",)
    return tuple(f"{file}: {line}" for line in list(found)[:10]), ()


def _change(database: sqlite3.Connection, old: Source | None, new: Source | None) -> Change:
    table = next(source.table for source in (new, old) if source)
    totals, digest = [0, 0], 0
    listed: tuple[list[Row], list[Row]] = ([], [])
    for times, *cells in _differences(database, old, new):
        added, times = times > 0, abs(times)
        masked = table.masked if added else ()
        values = encode(cells, masked) if masked else repr(cells)  # repr is several times as fast
        # A sum does not depend on order, and needs no memory.
        digest += times * hash(f"{added}{values}")
        totals[added] += times
        if room := MAX_LISTED_ROWS - len(listed[added]):
            listed[added].extend([sys.intern(encode(cells, masked))] * min(times, room))
    gone, new_rows = (Listing(total, tuple(rows)) for total, rows in zip(totals, listed))
    return Change(table, gone, new_rows, digest)


def _differences(
    database: sqlite3.Connection, old: Source | None, new: Source | None
) -> Iterator[Sequence[Json]]:
    """Each row that differs, led by how many more times the new table holds it than the old."""

    def rows(sign: int, source: Source) -> str:
        # The unary plus drops the column's affinity, which would convert what is compared.
        cells = ", ".join(f"+a.{quote(c)} AS c{n}" for n, c in enumerate(source.table.columns))
        return f"SELECT {sign} AS times, {cells} FROM {source.sql} AS a"

    def without_twin_in(other: Source, source: Source) -> str:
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
