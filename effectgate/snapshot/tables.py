"""Find the parts of one database, and the SQL that reads each."""

import re
import sqlite3
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

from effectgate.model import state
from effectgate.model.state import SCHEMA_TABLE, Listing, Part, PartKind, Table

CLOCK_DEFAULT = (
    r"(?i)^current_(time|date)|\(.*('now'|\"now\"|current_(time|date))"
    r"|\b(unixepoch|julianday|datetime|date|time)\(\s*('subsec\w*')?\)|strftime\('[^']*'\)"
)
SCHEMA_SHAPE = Table(("type", "name", "sql"), primary_key=(0, 1))
# These change as an index is merged or rebuilt, also when the content does not.
SHADOW_TABLES = {
    "fts3": "content segments segdir",
    "fts4": "content segments segdir docsize stat",
    "fts5": "content data idx docsize",
    "rtree": "node parent rowid",
}


class TableQuery(NamedTuple):  # how to read one part
    sql: str
    table: Table
    identity: tuple[str, ...] = ()  # indexed columns that find the same row in the other database


def quote(name: str, mark: str = '"') -> str:
    return mark + name.replace(mark, mark * 2) + mark


def listing(cursor: sqlite3.Cursor, table: str, limit: int = state.MAX_LISTED_ROWS) -> Listing:
    """A table as this cursor's connection sees it, whatever factories the user has set."""
    connection, cursor.row_factory = cursor.connection, None
    users_factory, connection.text_factory = connection.text_factory, state.decode
    try:
        # A bare column would go through the user's converters.
        columns = ", ".join("+" + quote(column[1]) for column in _columns(cursor, "main", table))
        cursor.execute(f"SELECT {columns} FROM {quote(table)} NOT INDEXED LIMIT {limit}")
        rows = tuple(map(state.row_of, cursor))
        if len(rows) < limit:
            return Listing(len(rows), rows)
        return Listing(cursor.execute(f"SELECT count(*) FROM {quote(table)}").fetchone()[0], rows)
    finally:
        connection.text_factory = users_factory


class Schema(NamedTuple):  # one database of a connection
    database: sqlite3.Connection
    name: str  # such as "main"
    volatile: Collection[str]
    ignore: Collection[str]

    def sources(self, file: str | None) -> dict[Part, TableQuery]:
        stand_in_for_collations(self.database, self.name)
        execute = self.database.execute
        counted = f"FROM {self.name}.sqlite_master WHERE name NOT LIKE 'sqlite!_%' ESCAPE '!'"
        tables = execute(f"SELECT name, sql, rootpage {counted} AND type = 'table'").fetchall()
        ignored = [quote(name, "'") for name, _, _ in tables if str(Part(file, name)) in self.ignore]
        version = "(SELECT {} AS value)".format(*execute(f"PRAGMA {self.name}.user_version").fetchone())
        entries = f"(SELECT type, name, sql {counted} AND tbl_name NOT IN ({', '.join(ignored)}))"
        found = {Part(file, SCHEMA_TABLE, PartKind.SCHEMA): TableQuery(entries, SCHEMA_SHAPE)}
        found[Part(file, SCHEMA_TABLE, PartKind.USER_VERSION)] = TableQuery(version, Table(("value",)))
        shadows: list[str] = []
        for name, sql, page in tables:
            part = Part(file, name)
            if page:
                found[part] = self._table(part, sql)
                continue
            # Without its module a virtual table can't be read, and its shadow tables stand in.
            with suppress(sqlite3.OperationalError):
                using = re.search(r"(?i)\bUSING\s+[\"'`]?(fts[345]\b|rtree)", sql)
                source = self._table(part, sql, module := using[1].lower() if using else "")
                if module in ("fts4", "fts5") and re.search(r"(?i)\bcontent\s*=", sql):
                    found[Part(file, name, PartKind.SEARCH_INDEX)] = self._search_index(name, module)
                    found[part] = source._replace(sql=f"(SELECT rowid, * FROM {source.sql} LIMIT 0)")
                elif module:
                    found[part] = source
                shadows += [f"{name}_{end}" for end in SHADOW_TABLES.get(module, "").split()]
        return {part: source for part, source in found.items() if part.name not in shadows}

    def _table(self, part: Part, sql: str, module: str | None = None) -> TableQuery:
        table, cursor = f"{self.name}.{quote(part.name)}", self.database.cursor()
        about = _columns(cursor, self.name, part.name)
        if module and module.startswith("fts"):  # here the rowid is content: the document's id
            about.append((0, "rowid", "", 0, None, 1, 0))
        columns = tuple(column[1] for column in about)
        primary_key = tuple(n for n, column in enumerate(about) if column[5])
        declared = tuple(n for n, column in enumerate(columns) if f"{part}.{column}" in self.volatile)
        clocked = tuple(n for n, column in enumerate(about) if re.search(CLOCK_DEFAULT, column[4] or ""))
        shape = Table(columns, primary_key, declared, clocked, ordinary=module is None)
        identity: tuple[str, ...] = ()
        if not shape.ordinary:
            return TableQuery(table, shape)
        if "_rowid_" not in map(str.lower, columns) and _can_read(cursor, "_rowid_", table):
            identity = ("_rowid_",)
        elif re.search(r"(?i)WITHOUT\s+ROWID[\s\w,]*$", sql) and "COLLATE" not in sql.upper():
            identity = tuple(columns[n] for n in primary_key)
        # An ignored column reads as NULL, unless rows are found by it.
        if ignored := {column for column in columns if f"{part}.{column}" in self.ignore} - set(identity):
            cells = {quote(name): "NULL" if name in ignored else quote(name) for name in identity + columns}
            table = f"(SELECT {', '.join(f'{cell} AS {name}' for name, cell in cells.items())} FROM {table})"
        return TableQuery(table, shape, identity)

    def _search_index(self, name: str, module: str) -> TableQuery:
        """Read the words of a full-text table that holds no content. Its rows belong to another table."""
        view, table = quote(f"{self.name} {name}"), f"{self.name}, {quote(name)}"
        reader = f"fts4aux({table})" if module == "fts4" else f"fts5vocab({table}, instance)"
        self.database.execute(f"CREATE VIRTUAL TABLE temp.{view} USING {reader}")
        columns = [c[0] for c in self.database.execute(f"SELECT * FROM temp.{view} LIMIT 0").description]
        return TableQuery(f"temp.{view}", Table(tuple(columns)))


def _columns(cursor: sqlite3.Cursor, schema: str, name: str) -> list[Any]:
    """Rows of table_xinfo, since table_info leaves out generated columns."""
    about = cursor.execute(f"PRAGMA {schema}.table_xinfo({quote(name)})").fetchall()
    # The last field is 1 for a module's own column, and 2 for one that is computed when it is
    # read. Computing it may need the application's own function, and the other columns decide it anyway.
    computed = any(column[6] == 2 for column in about)
    left_out = (1, 2) if computed and not _can_read(cursor, "*", f"{schema}.{quote(name)}") else (1,)
    return [column for column in about if column[6] not in left_out]


def _can_read(cursor: sqlite3.Cursor, columns: str, table: str) -> bool:
    try:
        cursor.execute(f"SELECT {columns} FROM {table} LIMIT 0")
    except sqlite3.OperationalError:
        return False
    return True


def stand_in_for_collations(database: sqlite3.Connection, schema: str) -> None:
    """A table that names one of the application's collations can't be scanned without it."""
    for (sql,) in database.execute(f"SELECT sql FROM {schema}.sqlite_master").fetchall():
        for quoted, bare in re.findall(r"(?i)COLLATE\s*(?:[\"'`\[]([^\"'`\]]+)|(\w+))", sql or ""):
            if (quoted or bare).upper() not in ("BINARY", "NOCASE", "RTRIM"):
                database.create_collation(quoted or bare, lambda a, b: (a > b) - (a < b))
