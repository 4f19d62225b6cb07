"""See each statement that SQLite runs on one connection.

The trace callback sees them all, but can't fail one. The authorizer can, but runs only when a
statement is compiled. Setting the authorizer again from the trace expires every compiled
statement, so each one is authorized anew.
"""

import functools
import re
import sqlite3
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from typing import Any

from effectgate.model.errors import no_room
from effectgate.model.state import SCHEMA_TABLE, Listing
from effectgate.model.statement import ANY_TABLE, ENDINGS, verb
from effectgate.worker.faults import interrupts, sleeps
from effectgate.worker.faults.hooks import Failure, Hooks
from effectgate.worker.guards.audit import Guard
from effectgate.worker.sql.drivers import SQLITE3, Driver
from effectgate.worker.sql.large_values import LargeValues
from effectgate.worker.sql.log import Draft
from effectgate.worker.sql.recorder import Recorder
from effectgate.worker.stacks import current_task

DEFAULT_MAX_PAGES = 2**30 - 1  # newer versions of SQLite allow more
WRITES = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)
BOUNDARIES = (sqlite3.SQLITE_TRANSACTION, sqlite3.SQLITE_SAVEPOINT)
CHANGES_ROWS = ("INSERT", "UPDATE", "DELETE", "REPLACE")
TAKES_THE_WRITE_LOCK = re.compile(r"(?i)\s*BEGIN\s+(IMMEDIATE|EXCLUSIVE)")
# SQLite's count of changed rows leaves these writes out, or includes them only later.
WRITES_LATE = re.compile(r"(?is)^blobopen|^backup|\bRETURNING\b")
# These statements change or read only the connection's own memory.
STAYS_IN_THE_CONNECTION = re.compile(
    r"(?i)\s*(BEGIN(\s+DEFERRED)?(\s+TRANSACTION)?\W*$|SAVEPOINT\b|PRAGMA\s+("
    r"(defer_)?foreign_keys|busy_timeout|read_uncommitted|legacy_alter_table|database_list"
    r"|recursive_triggers|query_only|case_sensitive_like|trusted_schema|compile_options)\b)"
)


class Tracer:
    """Traces one connection. It holds a weak reference, so that a dropped connection is still collected."""

    def __init__(self, recorder: Recorder, driver: Driver, connection: sqlite3.Connection, path: str | None):
        self.recorder, self.driver, self.reference = recorder, driver, weakref.ref(connection)
        # Two threads on one connection would deadlock between SQLite's mutex and the GIL.
        self.lock: AbstractContextManager[object] = threading.RLock()
        self.users_trace: Callable[[str], object] | None = None
        self.users_authorizer: Callable[..., int] | None = None
        self.rows_after_error: Callable[[], Mapping[str, Listing]] | None = None
        self.durable = self.quiet = self.has_attached = self.has_the_write_lock = False
        # As of its last statement, since only the connection's own thread may ask.
        self.autocommit = getattr(connection, "autocommit", None)
        self.denied: tuple[Draft, Failure] | None = None
        self.compiled = False  # SQLite has compiled something since the last trace
        self.is_interruptible = False  # an interrupt could have arrived before the running request
        self.has_cached = False  # statements from before the call, which the authorizer would not see
        self.authorizations = self.changes_before = 0
        self.last_sql = ""
        self.tables: set[str] = set()  # the tables that the compiled statement writes to
        self.reads: set[str] = set()
        self.started: list[Draft] = []  # the first and the last statement of this request
        self.large = LargeValues()
        self.batch: object = None  # stands for the executemany that is running
        self.running: tuple[Draft, str] | None = None  # with its whole SQL, which a Draft has only in short
        self.latest: Draft | None = None  # it may go on to change rows, as its RETURNING rows are fetched
        self.opened_by: Draft | None = None
        self.pending: frozenset[str] = frozenset()
        self.savepoints: dict[str, frozenset[str]] = {}
        self._note_database(path)
        driver.Connection.set_authorizer(connection, self.authorize)
        driver.Connection.set_trace_callback(connection, self._trace)
        self.recorder.tracers.append(self)

    def connection(self) -> sqlite3.Connection | None:
        """The connection, unless it is closed or gone."""
        connection = self.reference()
        try:
            return connection if connection is not None and connection.total_changes >= 0 else None
        except self.driver.ProgrammingError:
            return None

    def is_in_a_transaction(self) -> bool:
        return (connection := self.connection()) is not None and connection.in_transaction

    def is_left_open(self) -> bool:
        if not self.durable or not self.is_in_a_transaction():
            return False
        if self.autocommit is not False:  # with False, a transaction is always open
            return True
        # The lock tells a real write from a CREATE ... IF NOT EXISTS that had nothing to do.
        databases = self.recorder.databases
        return bool(self.pending) and any(driver.is_write_locked(path) for driver, path in databases)

    @contextmanager
    def unseen(self) -> Iterator[None]:
        """Hide our own statements on the user's connection from the trace."""
        quiet, self.quiet = self.quiet, True
        try:
            yield
        finally:
            self.quiet = quiet

    def _attach(self, name: str) -> None:
        self.has_attached = True
        self._note_database(self.recorder.guard.database(name))

    def _note_database(self, path: str | None) -> None:
        """None stands for one that is no part of the state."""
        if path:
            self.durable = True
            self.recorder.databases[self.driver, path] = None

    def authorize(self, action: int, first: str | None, *rest: str | None) -> int:
        if self.quiet:
            return sqlite3.SQLITE_OK
        with self.recorder.using_hooks() as hooks:
            self._note_action(action, first, *rest)
            ends = action in BOUNDARIES and first != "BEGIN"
            if denial := hooks.denial(self.recorder.log.count + 1, self.authorizations, ends):
                statement = self._record(denial.sql)
                self.denied = (statement, denial) if statement else None
                return sqlite3.SQLITE_DENY
        users = self.users_authorizer
        return users(action, first, *rest) if users else sqlite3.SQLITE_OK

    def _note_action(self, action: int, first: str | None, *rest: str | None) -> None:
        if action == sqlite3.SQLITE_ATTACH and first is not None:  # VACUUM INTO comes here too
            self._attach(first)
        self.compiled = True
        self.authorizations += 1
        if action == sqlite3.SQLITE_READ:
            self.reads.add(str(first))
        if action in WRITES and first and rest[1] != "temp":
            self.tables.add(first)
        if action == sqlite3.SQLITE_PRAGMA and str(first).lower() == "user_version" and rest[0]:
            self.tables.add(SCHEMA_TABLE)

    def _trace(self, sql: str) -> None:
        if self.quiet:
            return
        with self.recorder.using_hooks():
            # A trigger repeats the outer SQL, and a statement inside another arrives as a comment.
            is_new = self.compiled or not (sql == self.last_sql or self.large.were_bound)
            self.compiled = False
            if is_new and (word := verb(sql)):
                self.last_sql = sql
                if word != "BEGIN":
                    self.large.restore()
                if word == "ATTACH":
                    self._attach(_attached_name(sql, self.recorder.guard))
                self.begin(sql)
        if self.users_trace:
            self.users_trace(sql)

    def begin(self, sql: str) -> None:
        with self.recorder.using_hooks():
            if self._record(sql):
                self.skip_busy_timeout()
                self._expire_statements()
            else:
                self.has_cached = True

    def _expire_statements(self) -> None:
        self.has_cached = False
        if self.driver.can_expire_statements and (connection := self.connection()):
            self.driver.Connection.set_authorizer(connection, self.authorize)

    def _record(self, sql: str) -> Draft | None:
        self.finish()
        connection = self.connection()
        authorizations, tables, reads = self.authorizations, self.tables, self.reads
        self.authorizations, self.tables, self.reads = 0, set(), set()
        self.autocommit = getattr(connection, "autocommit", None)
        if connection is None or not self.recorder.recording:
            return None
        word = verb(sql)
        # A virtual table may run reads of its own before the first row.
        statement = self.recorder.record(sql, connection.in_transaction, self.batch and (self.batch, word))
        # With autocommit=False, BEGIN is the second half of commit(), and can't really fail.
        if not (word == "BEGIN" and self.autocommit is False):
            statement.authorizations = authorizations
        reads_no_table = word in ("SELECT", "VALUES") and not reads
        statement.touches_database = not (reads_no_table or STAYS_IN_THE_CONNECTION.match(sql))
        statement.on_disk, statement.reads = self.durable, frozenset(reads)
        self.has_the_write_lock &= statement.in_transaction
        is_alone = self.durable and not self.has_attached and len(self.recorder.databases) == 1
        statement.has_the_write_lock = self.has_the_write_lock and is_alone
        if word == "BEGIN":  # Python compiles a write before its implicit BEGIN
            self.tables = tables
        elif word not in ENDINGS:
            sets_the_version = word == "PRAGMA" and "user_version" in sql.lower()
            if word not in ("CREATE", "ALTER", "DROP", "BACKUP") and not sets_the_version:
                tables.discard(SCHEMA_TABLE)  # the first use of a virtual table only looks like a write to it
            # Without the expiry, the authorizer is not asked about a cached statement.
            unasked = not authorizations and word in (*CHANGES_ROWS, "WITH")
            statement.writes = frozenset(tables or ([ANY_TABLE] if unasked else []))
        if not statement.in_transaction:
            self.opened_by = statement
        if self.is_interruptible and not self.started:
            statement.can_be_interrupted = not interrupts.is_a_rollback(self.recorder.log.drafts)
        is_outermost = not self.started and self.recorder.hooks.methods_running == 1
        statement.can_fork = is_outermost and len(sys._current_frames()) == 1 and not current_task()
        self.started[1:] = [statement]
        self.running, self.latest, self.changes_before = (statement, sql), statement, connection.total_changes
        return statement

    def skip_busy_timeout(self) -> None:
        # Each time, since the code may set a timeout of its own at any point.
        if self.recorder.hooks.skips_busy_timeout and (connection := self.connection()):
            with self.unseen(), suppress(self.driver.Error):
                self.driver.Cursor(connection).execute("PRAGMA busy_timeout = 0").fetchall()

    def finish(self) -> None:
        """The running statement is over: work out what it left pending or committed."""
        running, self.running = self.running, None
        self._note_changed_rows()
        if running is None or (connection := self.connection()) is None:
            return
        statement, sql = running
        word, statement.writes_late = verb(sql), bool(statement.writes and WRITES_LATE.search(sql))
        is_uncounted = not statement.error and (statement.writes_late or SCHEMA_TABLE in statement.writes)
        wrote = statement.writes and (statement.has_changed_rows or is_uncounted)
        if wrote:
            self.pending |= statement.writes
        takes_the_lock = (wrote and word in CHANGES_ROWS) or TAKES_THE_WRITE_LOCK.match(sql)
        if takes_the_lock and not statement.error:
            self.has_the_write_lock = True
        if word in ("SAVEPOINT", "ROLLBACK") and not statement.error:
            name = sql.rstrip("; \n").split()[-1].strip("\"'`[]").lower()
            if word == "SAVEPOINT":
                self.savepoints[name] = self.pending
            else:
                self.pending = self.savepoints.get(name, self.pending)
        if not connection.in_transaction:
            own_write = wrote and not statement.in_transaction
            if own_write or (word != "ROLLBACK" and not statement.error):
                statement.commits = self.pending
            self.pending, self.savepoints = frozenset(), {}

    def _note_changed_rows(self) -> None:
        if self.latest and self.latest.writes and (connection := self.connection()):
            self.latest.has_changed_rows = connection.total_changes != self.changes_before

    def request(self, method: Callable[..., Any], target: Any, *args: Any, **kwargs: Any) -> Any:
        """Run one method of a connection or cursor that may start statements."""
        name = method.__name__
        with self.lock:
            self.started, self.last_sql, self.compiled, self.denied = [], "", False, None
            self.tables, self.reads = set(), set()  # they may hold what a virtual table ran for the last one
            with self.recorder.using_hooks() as hooks:
                hooks.moving_on()
            self.skip_busy_timeout()
            if self.recorder.looks_for_interrupts and self.recorder.recording:
                self._ask(name)
            outer, self.batch = self.batch, object() if name == "executemany" else None
            try:
                if self.has_cached and self.recorder.recording:
                    self._expire_statements()
                if name == "executemany" and len(args) == 2 and type(args[1]) not in (list, tuple):
                    args = args[0], _drawn_outside_sqlite(iter(args[1]), self.recorder.hooks)
                return self.in_sqlite(method, target, *self._bound(name, args), **kwargs)
            except self.driver.DatabaseError as error:
                with self.recorder.using_hooks():
                    if self.is_news(error):
                        if not self.denied and (self.compiled or not self.started):  # it was never traced
                            self.begin(args[0] if name.startswith("execute") and args else name)
                        # A with block whose COMMIT fails goes on to a ROLLBACK.
                        self.fail(error, 0 if name == "__exit__" else -1)
                raise
            finally:
                self.batch = outer  # what feeds an executemany may run statements too
                self.large.restore()
                self.large.were_bound = self.is_interruptible = False
                with self.recorder.using_hooks():
                    self.finish()

    def in_sqlite(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        hooks = self.recorder.hooks
        hooks.in_sqlite(1)
        try:
            return method(*args, **kwargs)
        finally:
            hooks.in_sqlite(-1)
            self._note_changed_rows()

    def _ask(self, method: str) -> None:
        """Give an interrupt its chance here, since the trace callback would swallow the exception."""
        with self.recorder.using_hooks() as hooks:
            connection = self.connection()
            can_arrive = connection is not None and interrupts.can_arrive(method, connection.in_transaction)
        if can_arrive:
            hooks.asking(self.recorder.log.count + 1)
        self.is_interruptible = can_arrive

    def _bound(self, method: str, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Keep large values out of the trace. Without the expiry, a trigger would look like a new row."""
        can_hide = self.driver is SQLITE3 and SQLITE3.can_expire_statements and self.recorder.recording
        if not can_hide or self.users_trace or len(args) != 2:
            return args
        binding = functools.partial(self.large.binding, self.reference())
        return args[0], map(binding, args[1]) if method == "executemany" else binding(args[1])

    def fail(self, error: sqlite3.Error, which: int) -> None:
        # Judge by the error whether the disk is really full, since SQLite frees its journal at once.
        is_full = str(error) == "database or disk is full" and self._max_pages() >= DEFAULT_MAX_PAGES
        if is_full or (str(error) == "disk I/O error" and not self.recorder.hooks.fired):
            self.recorder.give_up(no_room(f"SQLite says: {error}"))
        if not self.started or not self.recorder.recording:
            return
        statement = self.started[which]
        if self.denied:
            (statement, failure), self.denied = self.denied, None
            statement.under_fault = True
            self._imitate(failure, error)
        statement.error, statement.commits = f"{type(error).__name__}: {error}", frozenset()
        if isinstance(error, self.driver.OperationalError):
            self.recorder.hooks.failed(statement)
        if statement.under_fault:
            sleeps.skip_next()
        if self.rows_after_error:
            statement.rows = self.rows_after_error()

    def _max_pages(self) -> int:
        with self.unseen():
            return int(self.driver.Cursor(self.reference()).execute("PRAGMA max_page_count").fetchone()[0])

    def _imitate(self, failure: Failure, error: sqlite3.Error) -> None:
        # A denial is a plain DatabaseError, which `except OperationalError` would miss.
        error.__class__, error.args = self.driver.OperationalError, (failure.message,)
        vars(error).update(sqlite_errorcode=failure.code, sqlite_errorname=failure.name)
        if failure.rolls_back and self.is_in_a_transaction():
            with self.unseen():
                self.driver.Cursor(self.reference()).execute("ROLLBACK")

    def is_news(self, error: sqlite3.Error) -> bool:
        """Whether to record this error: not if SQLite never saw it, or if an inner request recorded it."""
        noted = isinstance(error, self.driver.ProgrammingError) or hasattr(error, "_effectgate_noted")
        vars(error)["_effectgate_noted"] = True
        return not noted


def _drawn_outside_sqlite(rows: Iterator[Any], hooks: Hooks) -> Iterator[Any]:
    """A generator that feeds an executemany is the user's code, and may write files."""
    while True:
        hooks.in_sqlite(-1)
        try:
            row = next(rows)
        except StopIteration:
            return
        finally:
            hooks.in_sqlite(1)
        yield row


def _attached_name(sql: str, guard: Guard) -> str:
    """Read the name from the trace, since the authorizer is not told a name that is bound or computed."""
    found = re.search(r"(?is)\bATTACH\s*(?:DATABASE\b)?(.*)\bAS\b", sql)
    with closing(SQLITE3.connect(":memory:")) as scratch, suppress(sqlite3.Error):
        return str(scratch.execute(f"SELECT CAST({found and found[1]} AS TEXT)").fetchone()[0] or "")
    guard.refuse(f"attach a database whose name can't be told: {sql}", "bind the name")
