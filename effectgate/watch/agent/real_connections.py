"""Follow the tests' real connections, and remember what a trial needs in order to copy them."""

import functools
import posix
import re
import sqlite3
import threading
import weakref
from _thread import get_ident
from collections.abc import Callable
from contextlib import closing, suppress
from io import BufferedWriter, FileIO
from itertools import count
from typing import Any

from effectgate.model import errors, state, statement
from effectgate.model.errors import Cause, Doubt, because
from effectgate.snapshot import files
from effectgate.watch.agent import threads
from effectgate.watch.protocol import DatabaseName, private_name
from effectgate.worker.guards.audit import Guard, locate
from effectgate.worker.patch.functions import wrap_in
from effectgate.worker.sql import connections
from effectgate.worker.sql.connections import Options
from effectgate.worker.sql.drivers import SQLITE3, Driver
from effectgate.worker.sql.recorder import Recorder
from effectgate.worker.sql.tracer import WRITES, WRITES_LATE, Tracer

# Methods that configure an open connection. A trial must call them again on its copy.
SETTERS = (
    *("create_function", "create_aggregate", "create_window_function", "create_collation"),
    *("enable_load_extension", "load_extension", "set_progress_handler", "setlimit", "setconfig"),
)
PRAGMAS = (
    *("busy_timeout", "case_sensitive_like", "foreign_keys", "ignore_check_constraints", "journal_mode"),
    *("legacy_alter_table", "locking_mode", "max_page_count", "query_only", "recursive_triggers"),
    *("reverse_unordered_selects", "trusted_schema", "wal_autocheckpoint", "writable_schema"),
)
SCHEMA_ACTION = re.compile("SQLITE_(ALTER|CREATE|DROP)_(TABLE|INDEX|VIEW|TRIGGER|VTABLE)")
CHANGES_THE_SCHEMA = {code for name, code in vars(sqlite3).items() if SCHEMA_ACTION.fullmatch(name)}
SAVEPOINT = re.compile(r"(?i)\s*(SAVEPOINT|RELEASE|ROLLBACK(?=.*\bTO\b))\s(?:.*\s)?([^\s;]+)[\s;]*$")
THREAD_CHECK = 3  # where check_same_thread stands among the arguments after the database
HAS_EXTRAS = "its connection has TEMP tables or an attached database"
COUNT_TEMP = "SELECT count(*) FROM temp.sqlite_master"
SQLITE_DONE = 101
LOCK_WAIT = 1  # second, for a connection that another thread is using


def table_written(action: int, first: str | None, database: str | None) -> str | None:
    """The table that an action writes to, given the authorizer's arguments."""
    if database == "temp":
        return None
    if action in WRITES and first and not first.startswith("sqlite_"):
        return first
    return state.SCHEMA_TABLE if action in CHANGES_THE_SCHEMA else None


def source_of(database: Any) -> DatabaseName | None:
    """None for a database in memory that no other connection can share."""
    name, in_memory, *_ = locate(database)
    if not in_memory and not name.startswith("/"):
        name = f"{posix.getcwd()}/{name}"
    return DatabaseName(name, in_memory) if name else None


class RealRecorder(Recorder):
    """The recorder in the tests' process. It records no statement until a trial resets it."""

    thaws = False  # the tests' garbage may own real files, and delete them as it is collected

    def __init__(self) -> None:
        super().__init__(Guard("/", "/", (), _go_on), statement.Place, _go_on)
        self.real_tracers: weakref.WeakValueDictionary[int, RealTracer] = weakref.WeakValueDictionary()
        self.numbers = count(1)
        self.writes = 0
        self.tables: set[str] | None = None  # the tables that the running call has tried to write to
        self.writes_by_logging: dict[bool, set[str]] = {True: set(), False: set()}  # tables, in a trial
        self.calling_function = ""  # the project's own function, if one is making the call and not a test
        self.has_other_writes = False  # the running call may have written in a way that names no table
        self.on_open: Callable[[DatabaseName | None], None] = _go_on
        self.on_other_write: Callable[[], None] = _go_on
        self.on_background_write: Callable[[str, frozenset[str]], None] = _go_on
        self.opener: connections.Opener = self._open_for_real

    def install(self) -> None:
        connections.install(lambda *arguments: self.opener(*arguments))
        for name in (*SETTERS, "deserialize"):
            if native := getattr(SQLITE3.Connection, name, None):
                wrap_in("_sqlite3", f"Connection.{name}", functools.partial(_set_and_remember, native))

    def _open_for_real(self, driver: Driver, connection: Any, database: Any, options: Options) -> Tracer:
        self.on_open(source_of(database))
        (args, kwargs), checks_the_thread = options, False
        if driver is SQLITE3:
            # We may have to copy a connection from another thread, so our own lock does this check.
            if len(args) > THREAD_CHECK:
                checks_the_thread = args[THREAD_CHECK]
                args = (*args[:THREAD_CHECK], False, *args[THREAD_CHECK + 1 :])
            else:
                checks_the_thread = kwargs.get("check_same_thread", True)
                kwargs = kwargs | {"check_same_thread": False}
        driver.Connection.__init__(connection, database, *args, **kwargs)
        tracer = RealTracer(self, driver, connection, database, (args, kwargs))
        tracer.real_lock.owner = get_ident() if checks_the_thread else None
        self.real_tracers[tracer.number] = tracer
        return tracer


def _go_on(*_: object) -> Any:
    """Outside a trial nothing is refused."""


class ConnectionLock:
    """A connection's lock, which also does sqlite3's check of the thread."""

    def __init__(self, tracer: "RealTracer") -> None:
        self.lock, self.tracer = threading.RLock(), weakref.proxy(tracer)
        self.owner: int | None = None

    def __enter__(self) -> None:
        self.tracer.stop_a_trial()
        if self.owner not in (None, get_ident()):
            rule = "SQLite objects created in a thread can only be used in that same thread."
            ids = f"The object was created in thread id {self.owner} and this is thread id {get_ident()}."
            raise sqlite3.ProgrammingError(f"{rule} {ids}")
        self.lock.acquire()

    def __exit__(self, *_: object) -> None:
        self.lock.release()


class RealTracer(Tracer):
    """The tracer of a real connection. It adds no statement, and fails none."""

    recorder: RealRecorder

    def __init__(self, recorder: RealRecorder, driver: Driver, connection: Any, name: Any, options: Options):
        super().__init__(recorder, driver, connection, None)
        recorder.tracers.remove(self)
        self.lock = self.real_lock = ConnectionLock(self)
        self.database, self.options, self.number = name, options, next(recorder.numbers)
        self.source = source_of(name) or self._unshared()
        # If the call itself makes a private database in memory, writes to it don't count.
        self.scratch_of = threads.calls_begun if self.source == self._unshared() else None
        self.settings: dict[object, Callable[[Any], object]] = {}
        self.pragmas: dict[str, str] = {}
        self.open_savepoints: list[str] = []
        self.may_have_extras = self.has_changed_the_schema = False
        self.committed_changes = self.last_call = 0
        self.obstacle: Doubt | None = None  # why a trial can't use this connection
        self.is_off_limits = False  # true in a trial; a connection that was copied has a new tracer

    def _unshared(self) -> DatabaseName:
        return DatabaseName(f"connection {self.number}", in_memory=True)

    def remember(self, method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if method.__name__ == "deserialize":
            self.source = self._unshared()
            return
        # A later function of the same name replaces an earlier one.
        key = method, *(value for value in (*args, *kwargs.values()) if isinstance(value, (str, int)))
        self.settings.pop(key, None)
        self.settings[key] = lambda connection: method(connection, *args, **kwargs)

    def stop_a_trial(self) -> None:
        if self.is_off_limits and self.obstacle:
            self.recorder.give_up(errors.inconclusive(self.obstacle))

    def authorize(self, action: int, first: str | None, *rest: str | None) -> int:
        self.stop_a_trial()
        if self.quiet:
            return sqlite3.SQLITE_OK
        self.may_have_extras |= action == sqlite3.SQLITE_ATTACH or rest[1] == "temp"
        self.has_changed_the_schema |= action in CHANGES_THE_SCHEMA
        if action == sqlite3.SQLITE_PRAGMA and rest[0] is not None:
            self._note_pragma(str(first).lower(), rest[0])
        elif table := table_written(action, first, rest[1]):
            self.tables.add(table)
            if (tables := self.recorder.tables) is not None and self.scratch_of != threads.calls_begun:
                tables.add(table)
        users = self.users_authorizer
        return users(action, first, *rest) if users else sqlite3.SQLITE_OK

    def _note_pragma(self, name: str, value: str) -> None:
        connection = self.connection()
        has_no_effect = name in ("foreign_keys", "journal_mode") and connection and connection.in_transaction
        self.recorder.has_other_writes |= name == "user_version"
        if name in PRAGMAS and not has_no_effect:
            self.pragmas[name] = value

    def _trace(self, sql: str) -> None:
        if self.quiet:
            return
        if found := SAVEPOINT.match(sql):
            word, name, names = found[1].upper(), found[2], self.open_savepoints
            if word == "SAVEPOINT":
                names.append(name)
            elif name in names:
                del names[len(names) - names[::-1].index(name) - (word == "RELEASE") :]
        if self.users_trace:
            self.users_trace(sql)

    def begin(self, sql: str) -> None:
        self.stop_a_trial()
        self.recorder.has_other_writes = True  # through a blob, or a backup

    def is_news(self, error: sqlite3.Error) -> bool:
        return False

    def request(self, method: Callable[..., Any], target: Any, *args: Any, **kwargs: Any) -> Any:
        with self.lock:
            worker = threads.background_worker()
            if method.__name__.startswith("execute"):
                self.tables = set()
            # The authorizer is not asked about a cached statement.
            if worker or self.last_call != threads.calls_begun:
                self.last_call = threads.calls_begun
                with suppress(self.driver.ProgrammingError):  # another driver's check of the thread
                    self._expire_statements()
            changes = connection.total_changes if (connection := self.connection()) is not None else 0
            try:
                return method(target, *args, **kwargs)
            finally:
                if (connection := self.connection()) is not None:
                    if self.recorder.tables is None:  # no call is running
                        sql = args[0] if args and type(args[0]) is str else ""
                        is_late = WRITES_LATE.search(sql) and statement.verb(sql) != "SELECT"
                        if connection.total_changes != changes or is_late:
                            self.recorder.on_other_write()
                    self._look_after(method.__name__, connection, worker)

    def _look_after(self, method: str, connection: sqlite3.Connection, worker: str | None) -> None:
        if connection.total_changes != self.changes_before:
            self.recorder.writes += 1
            if worker:
                self.recorder.on_background_write(worker, frozenset(self.tables))
        self.changes_before = connection.total_changes
        # With autocommit=False the next transaction has begun already.
        ends_one = method in ("commit", "rollback", "__exit__")
        has_ended = ends_one and getattr(connection, "autocommit", None) is False
        if has_ended or not connection.in_transaction:
            self.committed_changes, self.has_changed_the_schema = connection.total_changes, False
            self.open_savepoints = []

    def save_to(self, start: str) -> bool:
        """Set `obstacle`, and say whether a file copy will do. If not, save the database through SQLite.

        That can't wait for the fork, where SQLite would lack the file's locks.
        """
        is_a_copy = self.driver is not SQLITE3
        self.obstacle = because(Cause.CANNOT_REDIRECT, "a copy of sqlite3") if is_a_copy else None
        if self.obstacle or (connection := self.connection()) is None:
            return False
        has_written = connection.total_changes != self.committed_changes or self.has_changed_the_schema
        # Reading a file would take a lock that an idle transaction then keeps.
        needs_sqlite = self.source.in_memory or (connection.in_transaction and has_written)
        if not self.real_lock.lock.acquire(timeout=LOCK_WAIT):
            self.obstacle = because(Cause.CONNECTION_IN_USE)
            return False
        try:
            with self.unseen():
                if self.may_have_extras:
                    has_attached = _last_number(connection, "PRAGMA database_list") > 1
                    self.may_have_extras = has_attached or _last_number(connection, COUNT_TEMP) > 0
                if self.may_have_extras:
                    self.obstacle = because(Cause.TEMP_OR_ATTACHED, HAS_EXTRAS)
                if needs_sqlite and not files.exists(path := f"{start}/{private_name(self.source)}"):
                    _write_image(connection, path)
        except sqlite3.Error as error:
            self.obstacle = because(Cause.COULD_NOT_RUN, f"its database could not be copied: {error}")
        finally:
            self.real_lock.lock.release()
        return not needs_sqlite and files.exists(self.source.name)


def _write_image(connection: sqlite3.Connection, path: str) -> None:
    """`serialize` holds two more copies in memory. A backup holds none, but must wait for pending writes."""

    def refuse_to_wait(status: int, *_: int) -> None:
        if status != SQLITE_DONE:
            raise BlockingIOError

    try:
        with closing(SQLITE3.Connection(path)) as target:
            target.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
            SQLITE3.Connection.backup(connection, target, progress=refuse_to_wait)
    except BlockingIOError:
        with BufferedWriter(FileIO(path, "w")) as file:
            file.write(SQLITE3.Connection.serialize(connection))


def _last_number(connection: sqlite3.Connection, sql: str) -> int:
    """The first value of the last row."""
    return int(SQLITE3.Cursor(connection).execute(sql).fetchall()[-1][0])


def _set_and_remember(native: Any, method: Any, connection: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = method(connection, *args, **kwargs)
    if isinstance(tracer := connections.tracer_of(connection), RealTracer):
        tracer.remember(native, args, kwargs)
    return result
