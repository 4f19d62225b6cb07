"""In a trial, reopen each of the tests' connections on a private file, and send new ones there too."""

import functools
import os
import sqlite3
import sys
from collections.abc import Callable, Collection
from contextlib import closing
from typing import Any

from effectgate.model.errors import CannotRun, Cause, Doubt, because, inconclusive
from effectgate.model.statement import verb
from effectgate.snapshot import files
from effectgate.snapshot.tables import quote
from effectgate.watch.agent import real_connections
from effectgate.watch.agent.real_connections import SAVEPOINT, RealRecorder, RealTracer, source_of
from effectgate.watch.protocol import FETCHED, DatabaseName, private_name
from effectgate.worker import stacks
from effectgate.worker.guards.audit import locate
from effectgate.worker.sql import connections, log
from effectgate.worker.sql.drivers import SQLITE3, Driver
from effectgate.worker.sql.tracer import Tracer

KEPT_ATTRIBUTES = ("row_factory", "text_factory", "isolation_level")


class TrialTracer(Tracer):
    """The tracer of a connection in a trial."""

    recorder: RealRecorder
    # True if the test had a transaction open. The trial has none, so its outermost savepoints really commit.
    stands_for_a_transaction = False
    outermost: str | None = None  # the name of the outermost savepoint
    is_rolled_back = False  # the last statement rolled back to that savepoint

    def _note_action(self, action: int, first: str | None, *rest: str | None) -> None:
        table = real_connections.table_written(action, first, rest[1])
        is_new = first not in self.tables  # an UPDATE comes here once for each column
        super()._note_action(action, first, *rest)
        if table and (is_new or table != first) and self.recorder.tables is not None:
            self.recorder.tables.add(table)
            self.recorder.writes_by_logging[stacks.is_logging()].add(table)

    def _attach(self, name: str) -> None:
        if (source := source_of(name)) and not _is_temporary(source, self.recorder):
            doubt = because(Cause.TEMP_OR_ATTACHED, "the call attaches a database")
            self.recorder.give_up(inconclusive(doubt))

    def _record(self, sql: str) -> log.Draft | None:
        statement = super()._record(sql)
        if statement and self.stands_for_a_transaction:
            found, word = SAVEPOINT.match(sql), verb(sql)
            # In the test this would not commit. Nor would a savepoint in the application's own transaction.
            commits_here = statement.writes or (found and self.recorder.calling_function)
            if commits_here and not statement.in_transaction:
                self.recorder.give_up(inconclusive(because(Cause.HIDDEN_COMMITS)))
            if found and not statement.in_transaction:
                self.outermost = found[2]
            self.is_rolled_back = word == "ROLLBACK" and bool(found) and found[2] == self.outermost  # type: ignore[index]
            self.stands_for_a_transaction = bool(found) or word not in ("COMMIT", "END", "ROLLBACK")
        return statement

    def request(self, method: Callable[..., Any], target: Any, *args: Any, **kwargs: Any) -> Any:
        if self.is_rolled_back and args and isinstance(args[0], str) and verb(args[0]) == "SAVEPOINT":
            # SQLAlchemy leaves such a savepoint open, and the next would lie inside it.
            with self.lock, self.unseen():
                self.driver.Connection.rollback(self.reference())
        return super().request(method, target, *args, **kwargs)


class Redirector:
    def __init__(self, recorder: RealRecorder, explores: bool) -> None:
        self.recorder, self.explores = recorder, explores
        self.open_privately = connections.opener_for(recorder, TrialTracer)
        self.kept_alive: list[object] = []  # closing a real handle would delete the test's journal

    def move_all(self, set_free: Collection[object]) -> None:
        """`set_free` are the connections whose only transaction was the test runner's own."""
        self.recorder.opener = self._open
        for tracer in list(self.recorder.real_tracers.values()):
            if (connection := tracer.connection()) is not None:
                self.kept_alive.append(connection)
                tracer.obstacle = tracer.obstacle or self._move(tracer, connection, set_free)
                tracer.is_off_limits = True

    def show_new_files(self) -> None:
        """For a repeat: the code may ask whether its database exists, and the first call has made it."""

        def ask(original: Any, path: Any, /, *args: Any, **kwargs: Any) -> Any:
            private = isinstance(path, (str, os.PathLike)) and self._private(DatabaseName(os.fspath(path)))
            return original(private if private and files.exists(private) else path, *args, **kwargs)

        vars(os).update({name: functools.partial(ask, vars(os)[name]) for name in ("stat", "access")})

    def _open(self, driver: Driver, connection: Any, database: Any, options: connections.Options) -> Tracer:
        if source := source_of(database):
            database = self._redirected(database, source)
        return self.open_privately(driver, connection, database, options)

    def _private(self, source: DatabaseName) -> str:
        return os.path.join(self.recorder.guard.folder, private_name(source))

    def _redirected(self, database: Any, source: DatabaseName) -> Any:
        private = self._private(source)
        if not files.exists(private):
            if source.in_memory or _is_temporary(source, self.recorder):
                return database  # a scratch database of the call's own
            if files.exists(source.name):
                self._fetch(os.path.realpath(source.name), private)
        location = locate(database)
        return files.uri(private, "mode=ro") if location.read_only or location.immutable else private

    def _fetch(self, real: str, private: str) -> None:
        """Copy a database that the real call has not opened. The main process adds it to the start."""
        guard = self.recorder.guard
        if not self.explores:
            guard.refuse(f"open a database that the first clean run did not: {real}", "")
        untouched = f"{guard.temporary}/{FETCHED}{os.path.basename(private)}"
        if not files.copy_database(real, untouched) or not files.copy_database(untouched, private):
            self.recorder.give_up(CannotRun(f"{real} changed while it was copied; stop its other writer"))

    def _move(self, old: RealTracer, connection: Any, set_free: Collection[object]) -> Doubt | None:
        if not can_move():
            return because(Cause.CANNOT_REDIRECT, f"Python {sys.version.split()[0]}")
        was_in_a_transaction = connection.in_transaction and not any(connection is c for c in set_free)
        old.quiet = True
        self.kept_alive.append(_pinned(connection))
        target = self._redirected(old.database, old.source)
        own = dict(vars(connection))
        attributes = {name: getattr(connection, name) for name in KEPT_ATTRIBUTES}
        args, kwargs = old.options
        if sys.version_info >= (3, 12):  # with False, closing rolls back and opening begins
            attributes["autocommit"] = connection.autocommit
            connection.autocommit = sqlite3.LEGACY_TRANSACTION_CONTROL
            kwargs = kwargs | {"autocommit": sqlite3.LEGACY_TRANSACTION_CONTROL}
        # Python frees these callbacks, and a cursor that is half read could still reach them.
        SQLITE3.Connection.set_authorizer(connection, None)
        SQLITE3.Connection.set_trace_callback(connection, None)

        tracer = self.open_privately(SQLITE3, connection, target, (args, kwargs))
        assert isinstance(tracer, TrialTracer)
        vars(connection).update(own, _effectgate_tracer=tracer)  # a second __init__ empties it
        for setting in old.settings.values():
            setting(connection)
        execute = SQLITE3.Cursor(connection).execute
        # Skipping the wait for the disk changes no trial's result.
        for name, value in {"synchronous": "OFF", **old.pragmas}.items():
            execute(f"PRAGMA {name} = {quote(value)}").fetchall()
        for name, value in attributes.items():
            setattr(connection, name, value)
        tracer.stands_for_a_transaction = was_in_a_transaction
        if was_in_a_transaction and old.open_savepoints:
            tracer.outermost = old.open_savepoints[-1]
            execute(f"SAVEPOINT {tracer.outermost}")
        tracer.users_trace, tracer.users_authorizer = old.users_trace, old.users_authorizer
        return None


def _is_temporary(source: DatabaseName, recorder: RealRecorder) -> bool:
    return files.is_within(os.path.realpath(source.name), recorder.guard.temporary)


def _pinned(connection: sqlite3.Connection) -> sqlite3.Cursor:
    """We keep a cursor open, so that SQLite delays the close when a second __init__ replaces the handle."""
    return SQLITE3.Cursor(connection).execute("VALUES (1), (2), (3)")  # type: ignore[no-any-return]


@functools.cache
def can_move() -> bool:
    """Check that `_pinned` works, since it is undocumented. A closed handle would lose this table."""
    shared = "file:effectgate-can-move?mode=memory&cache=shared"
    with closing(SQLITE3.Connection(shared, uri=True)) as first:
        first.execute("CREATE TABLE t (x)")
        with closing(_pinned(first)):
            SQLITE3.Connection.__init__(first, ":memory:")
            with closing(SQLITE3.Connection(shared, uri=True)) as second:
                return bool(second.execute("SELECT * FROM sqlite_master").fetchall())
