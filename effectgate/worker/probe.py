"""See each statement that SQLite runs inside a call, on every connection.

The trace callback sees them all, but can't fail one. The authorizer can, but runs only when a
statement is compiled. Setting the authorizer again from the trace expires every compiled
statement, so each one is authorized anew. Thin subclasses add what neither is told: the errors.
"""

import re
import sqlite3
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from effectgate.values import MAX_RECORDED_STATEMENTS, SCHEMA, Listing, Statement, verb
from effectgate.worker.guards import Guard
from effectgate.worker.faults import Interference, is_write_locked

NativeConnection = sqlite3.Connection
NativeCursor = sqlite3.Cursor
native_connect = sqlite3.connect

MAX_SQL_LENGTH = 2000
WRITES = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)
BOUNDARIES = (sqlite3.SQLITE_TRANSACTION, sqlite3.SQLITE_SAVEPOINT)
ENDINGS = ("COMMIT", "END", "RELEASE", "ROLLBACK")
# In these a count of changed rows does not show, or not yet, that something was written.
UNCOUNTED_WRITES = r"(?is)^blobopen|^backup|\bRETURNING\b"


def can_fail_statements() -> bool:
    """Whether the expiry works here. It is undocumented, and SQLite 3.28 aborts on it."""
    seen: list[int] = []

    def authorize(action: int, *_: object) -> int:
        seen.append(action)
        return sqlite3.SQLITE_OK

    with closing(native_connect(":memory:", isolation_level=None)) as connection:
        connection.execute("CREATE TABLE t (x)")
        connection.set_authorizer(authorize)
        connection.set_trace_callback(lambda _: connection.set_authorizer(authorize))
        with suppress(sqlite3.Error):
            connection.executemany("INSERT INTO t VALUES (?)", [(1,), (2,), (3,)])
    return seen.count(sqlite3.SQLITE_INSERT) == 3


class Probe:
    def __init__(self, guard: Guard, current_lines: Callable[[], tuple[str, ...]]) -> None:
        self.guard, self.current_lines = guard, current_lines
        self.expires = can_fail_statements()
        self.watches: list[Watch] = []
        self.databases: dict[str, None] = {}  # in the order they were opened
        self.interference = Interference()
        self.recording = False
        self.statements: list[Statement] = []
        self.count = 0
        self.lock = threading.RLock()

    def install(self) -> None:
        """Replace the classes too, so that a user's subclass lies above the probe's."""
        global _probe
        _probe = self
        for name in ("sqlite3", "sqlite3.dbapi2", "_sqlite3"):
            vars(sys.modules[name]).update(connect=connect, Connection=Connection, Cursor=Cursor)

    def has_connection(self) -> bool:
        return any(watch.connection() is not None for watch in self.watches)

    def start(self, interference: Interference) -> None:
        self.interference, self.recording = interference, True

    def stop(self) -> None:
        self.recording = False
        for watch in self.watches:
            watch.finish()  # such as the COMMIT that setting isolation_level runs
        self.interference.lift()
        self.interference = Interference()

    def record(self, sql: str, in_transaction: bool) -> Statement:
        lines = self.current_lines() if self.count < MAX_RECORDED_STATEMENTS else ()
        with self.lock:
            statement = Statement(self.count + 1, sql[:MAX_SQL_LENGTH], lines, in_transaction)
            self.interference.starting(statement)
            self.count += 1
            if self.count <= MAX_RECORDED_STATEMENTS:
                self.statements.append(statement)
        return statement


_probe: Probe


class Watch:
    """What the probe knows of one connection. A connection that the code drops must still die."""

    def __init__(self, connection: NativeConnection, database: Any) -> None:
        self.reference = weakref.ref(connection)
        # Two threads on one connection would deadlock between SQLite's mutex and the GIL.
        self.lock = threading.RLock()
        self.users_trace: Callable[[str], object] | None = None
        self.users_authorizer: Callable[..., int] | None = None
        self.rows_after_error: Callable[[], dict[str, Listing]] | None = None
        self.durable = self.quiet = self.denied = False
        self.compiled = False  # something new since the last trace
        self.authorizations = self.changes_before = 0
        self.last_sql = ""
        self.tables: set[str] = set()
        self.started: list[Statement] = []  # the first and the last of this request
        self.running: Statement | None = None
        self.opened_by: Statement | None = None
        self.pending: frozenset[str] = frozenset()
        self.savepoints: dict[str, frozenset[str]] = {}
        self._note_database(database)
        NativeConnection.set_authorizer(connection, self._authorize)
        NativeConnection.set_trace_callback(connection, self._trace)
        _probe.watches.append(self)

    def connection(self) -> NativeConnection | None:
        """The connection, unless it is closed or gone."""
        connection = self.reference()
        try:
            return connection if connection is not None and connection.total_changes >= 0 else None
        except sqlite3.ProgrammingError:
            return None

    def is_left_open(self) -> bool:
        connection = self.connection()
        if connection is None or not self.durable or not connection.in_transaction:
            return False
        if not _is_always_in_transaction(connection):
            return True
        # The lock tells a real write from a CREATE ... IF NOT EXISTS that had nothing to do.
        return bool(self.pending) and any(map(is_write_locked, _probe.databases))

    @contextmanager
    def unseen(self) -> Iterator[None]:
        """For the kit's own statements on the user's connection."""
        quiet, self.quiet = self.quiet, True
        try:
            yield
        finally:
            self.quiet = quiet

    def _note_database(self, name: Any) -> None:
        if path := _probe.guard.database(name):
            self.durable = True
            _probe.databases[path] = None

    def _authorize(self, action: int, first: str | None, *rest: str | None) -> int:
        if self.quiet:
            return sqlite3.SQLITE_OK
        if action == sqlite3.SQLITE_ATTACH and first is not None:  # VACUUM INTO comes here too
            self._note_database(first)
        self.compiled = True
        self.authorizations += 1
        if action in WRITES and first and rest[1] != "temp":
            self.tables.add(first)
        if action == sqlite3.SQLITE_PRAGMA and str(first).lower() == "user_version" and rest[0]:
            self.tables.add(SCHEMA)
        ends = action in BOUNDARIES and first != "BEGIN"
        if not ends and _probe.interference.denies(_probe.count + 1, self.authorizations):
            self.denied = True
            return sqlite3.SQLITE_DENY
        users = self.users_authorizer
        return users(action, first, *rest) if users else sqlite3.SQLITE_OK

    def _trace(self, sql: str) -> None:
        if self.quiet:
            return
        # A trigger repeats the outer SQL, and a statement inside another arrives as a comment.
        is_new, self.compiled = self.compiled or sql != self.last_sql, False
        if is_new and (word := verb(sql)):
            self.last_sql = sql
            if word == "ATTACH":
                self._note_database(_attached_name(sql))
            self.begin(sql)
        if self.users_trace:
            self.users_trace(sql)

    def begin(self, sql: str) -> None:
        self.finish()
        connection = self.connection()
        authorizations, self.authorizations = self.authorizations, 0
        tables, self.tables = self.tables, set()
        if connection is None or not _probe.recording:
            return
        statement = _probe.record(sql, connection.in_transaction)
        word = verb(sql)
        # With autocommit=False, BEGIN is the second half of commit(), and can't really fail.
        if word not in ENDINGS and not (word == "BEGIN" and _is_always_in_transaction(connection)):
            statement.authorizations = authorizations
        if word == "BEGIN":  # Python compiles a write before its implicit BEGIN
            self.tables = tables
        elif word not in ENDINGS:
            if word not in ("CREATE", "ALTER", "DROP", "PRAGMA", "BACKUP"):
                tables.discard(SCHEMA)  # the first use of a virtual table only looks like a write to it
            # Without the expiry, the authorizer is not asked about a cached statement.
            unasked = not authorizations and word in ("INSERT", "UPDATE", "DELETE", "REPLACE", "WITH")
            statement.writes = frozenset(tables or (["?"] if unasked else []))
        if not statement.in_transaction:
            self.opened_by = statement
        self.started[1:] = [statement]
        self.running, self.changes_before = statement, connection.total_changes
        self.skip_busy_timeout()
        if _probe.expires:
            NativeConnection.set_authorizer(connection, self._authorize)

    def skip_busy_timeout(self) -> None:
        # Each time, since the code may set a timeout of its own at any point.
        if _probe.interference.skips_busy_timeout and (connection := self.connection()):
            with self.unseen(), suppress(sqlite3.Error):
                NativeCursor(connection).execute("PRAGMA busy_timeout = 0").fetchall()

    def finish(self) -> None:
        """The running statement is over: work out what it left pending or committed."""
        statement, self.running = self.running, None
        if statement is None or (connection := self.connection()) is None:
            return
        word = verb(statement.sql)
        wrote = bool(statement.writes) and (
            connection.total_changes != self.changes_before
            or (
                not statement.error
                and (SCHEMA in statement.writes or bool(re.search(UNCOUNTED_WRITES, statement.sql)))
            )
        )
        if wrote:
            self.pending |= statement.writes
        if word in ("SAVEPOINT", "ROLLBACK") and not statement.error:
            name = statement.sql.rstrip("; \n").split()[-1].strip("\"'`[]").lower()
            if word == "SAVEPOINT":
                self.savepoints[name] = self.pending
            else:
                self.pending = self.savepoints.get(name, self.pending)
        if not connection.in_transaction:
            own_write = wrote and not statement.in_transaction
            if own_write or (word != "ROLLBACK" and not statement.error):
                statement.commits = self.pending
            self.pending, self.savepoints = frozenset(), {}

    def request(self, method: Callable[..., Any], target: Any, *args: Any, **kwargs: Any) -> Any:
        """Run one method of a connection or cursor that may start statements."""
        name = method.__name__
        with self.lock:
            self.started, self.last_sql, self.compiled, self.denied = [], "", False, False
            _probe.interference.moving_on()
            self.skip_busy_timeout()
            try:
                return method(target, *args, **kwargs)
            except sqlite3.DatabaseError as error:
                if _is_news(error):
                    if self.compiled or not self.started:  # it failed before it could be traced
                        self.begin(args[0] if name.startswith("execute") and args else name)
                    # A with block whose COMMIT fails goes on to a ROLLBACK.
                    self.fail(error, 0 if name == "__exit__" else -1)
                raise
            finally:
                self.finish()

    def fail(self, error: sqlite3.Error, which: int) -> None:
        denied, self.denied = self.denied, False
        if denied:
            # A denial is a plain DatabaseError, which `except OperationalError` would miss.
            error.__class__, error.args = (sqlite3.OperationalError, ("failure injected by effectgate",))
            vars(error).update(sqlite_errorcode=1, sqlite_errorname="SQLITE_ERROR")
        if not self.started or not _probe.recording:
            return
        statement = self.started[which]
        statement.error, statement.commits = f"{type(error).__name__}: {error}", frozenset()
        statement.under_fault |= denied
        if isinstance(error, sqlite3.OperationalError):
            _probe.interference.failed(statement)
        if self.rows_after_error:
            statement.rows = self.rows_after_error()


def _is_news(error: sqlite3.Error) -> bool:
    """False for a misuse that SQLite never saw, and for an error that an inner request raised."""
    noted = isinstance(error, sqlite3.ProgrammingError) or hasattr(error, "_effectgate_noted")
    vars(error)["_effectgate_noted"] = True
    return not noted


def _is_always_in_transaction(connection: NativeConnection) -> bool:
    return getattr(connection, "autocommit", None) is False


def _attached_name(sql: str) -> str:
    """The authorizer is not told a name that is bound or computed. The trace has its value."""
    found = re.search(r"(?is)\bATTACH\s*(?:DATABASE\b)?(.*)\bAS\b", sql)
    with closing(native_connect(":memory:")) as scratch, suppress(sqlite3.Error):
        return str(scratch.execute(f"SELECT CAST({found and found[1]} AS TEXT)").fetchone()[0] or "")
    _probe.guard.refuse(f"attach a database whose name can't be told: {sql}", "bind the name")


def watch_of(target: Any) -> Watch:
    connection = target.connection if isinstance(target, NativeCursor) else target
    watch: Watch = vars(connection)["_effectgate_watch"]
    return watch


def _requesting(method: Callable[..., Any]) -> Any:
    return lambda self, *args, **kwargs: watch_of(self).request(method, self, *args, **kwargs)


def _fetching(method: Callable[..., Any]) -> Any:
    def fetch(self: "Cursor", *args: Any, **kwargs: Any) -> Any:
        watch = watch_of(self)
        with watch.lock:
            try:
                return method(self, *args, **kwargs)
            except sqlite3.DatabaseError as error:
                if _is_news(error):
                    watch.fail(error, -1)
                raise

    return fetch


def _on_new_cursor(name: str) -> Any:
    def execute(self: "Connection", *args: Any, **kwargs: Any) -> Any:
        # From Python 3.11 these shortcuts pass over a cursor() that a subclass overrides.
        cursor = Connection.cursor(self) if sys.version_info >= (3, 11) else self.cursor()
        return getattr(cursor, name)(*args, **kwargs)

    return execute


class Cursor(NativeCursor):
    execute = _requesting(NativeCursor.execute)
    executemany = _requesting(NativeCursor.executemany)
    executescript = _requesting(NativeCursor.executescript)
    fetchone = _fetching(NativeCursor.fetchone)
    fetchmany = _fetching(NativeCursor.fetchmany)
    fetchall = _fetching(NativeCursor.fetchall)
    __next__ = _fetching(NativeCursor.__next__)


class Connection(NativeConnection):
    def __init__(self, database: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(database, *args, **kwargs)
        self._effectgate_watch = Watch(self, database)

    execute = _on_new_cursor("execute")
    executemany = _on_new_cursor("executemany")
    executescript = _on_new_cursor("executescript")
    commit = _requesting(NativeConnection.commit)
    rollback = _requesting(NativeConnection.rollback)
    __exit__ = _requesting(NativeConnection.__exit__)

    def cursor(self, factory: Any = Cursor) -> Any:
        return super().cursor(factory)

    def set_trace_callback(self, trace_callback: Any) -> None:
        watch_of(self).users_trace = trace_callback

    def set_authorizer(self, authorizer_callback: Any) -> None:
        watch_of(self).users_authorizer = authorizer_callback
        super().set_authorizer(watch_of(self)._authorize)  # to expire what the last one let by

    def backup(self, target: NativeConnection, **options: Any) -> None:
        # No statement shows this write, so it counts as one. It waits out any lock by itself.
        watch = watch_of(target)
        watch.tables, watch.authorizations = {SCHEMA}, 0
        watch.begin("backup()")
        _probe.interference.lift()
        super().backup(target, **options)
        watch.finish()

    if sys.version_info >= (3, 11):

        def blobopen(self, table: str, *args: Any, **options: Any) -> sqlite3.Blob:
            def blobopen(connection: NativeConnection) -> sqlite3.Blob:
                watch.tables, watch.authorizations = (set() if options.get("readonly") else {table}, 0)
                watch.begin(f"blobopen({table!r})")
                with watch.unseen():
                    return NativeConnection.blobopen(connection, table, *args, **options)

            watch = watch_of(self)
            return watch.request(blobopen, self)  # type: ignore[no-any-return]


def connect(*args: Any, **kwargs: Any) -> Any:
    if len(args) < 6:  # the sixth is the factory
        kwargs.setdefault("factory", Connection)
    return native_connect(*args, **kwargs)
