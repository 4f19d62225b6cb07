"""What the user's code gets for sqlite3's classes. They tell the probe what SQLite does not: the errors."""

import sqlite3
import sys
from collections.abc import Callable
from typing import Any

from effectgate.state.values import SCHEMA_TABLE
from effectgate.worker.native import NativeConnection, NativeCursor, native_connect
from effectgate.worker.probe import Probe, Watch, is_news

_probe: Probe


def install(probe: Probe) -> None:
    """Replace the classes too, so that a user's subclass lies above ours."""
    global _probe
    _probe = probe
    for name in ("sqlite3", "sqlite3.dbapi2", "_sqlite3"):
        vars(sys.modules[name]).update(connect=connect, Connection=Connection, Cursor=Cursor)


def watch_of(target: Any) -> Watch:
    connection = target.connection if isinstance(target, NativeCursor) else target
    watch: Watch = vars(connection)["_effectgate_watch"]
    return watch


def _requesting(method: Callable[..., Any]) -> Any:
    return lambda self, *args, **kwargs: watch_of(self).request(method, self, *args, **kwargs)


def _unseen(method: Callable[..., Any]) -> Any:
    def run(self: "Connection", *args: Any, **kwargs: Any) -> Any:
        with watch_of(self).lock, watch_of(self).unseen():
            return method(self, *args, **kwargs)

    return run


def _fetching(method: Callable[..., Any]) -> Any:
    def fetch(self: "Cursor", *args: Any, **kwargs: Any) -> Any:
        watch = watch_of(self)
        with watch.lock:
            try:
                return method(self, *args, **kwargs)
            except sqlite3.DatabaseError as error:
                with watch.probe.interfering():
                    if is_news(error):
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
        self._effectgate_watch = Watch(_probe, self, database)

    execute = _on_new_cursor("execute")
    executemany = _on_new_cursor("executemany")
    executescript = _on_new_cursor("executescript")
    commit = _requesting(NativeConnection.commit)
    rollback = _requesting(NativeConnection.rollback)
    __exit__ = _requesting(NativeConnection.__exit__)
    # With autocommit=False it runs a ROLLBACK, and SQL from inside that trace would crash Python.
    close = _unseen(NativeConnection.close)

    def cursor(self, factory: Any = Cursor) -> Any:
        return super().cursor(factory)

    def set_trace_callback(self, trace_callback: Any) -> None:
        watch_of(self).users_trace = trace_callback

    def set_authorizer(self, authorizer_callback: Any) -> None:
        watch_of(self).users_authorizer = authorizer_callback
        super().set_authorizer(watch_of(self).authorize)  # to expire what the last one let by

    def backup(self, target: NativeConnection, **options: Any) -> None:
        # No statement shows this write, so it counts as one. It waits out any lock by itself.
        watch = watch_of(target)
        watch.tables, watch.authorizations = {SCHEMA_TABLE}, 0
        watch.begin("backup()")
        _probe.interference.lift()
        super().backup(target, **options)
        watch.finish()

    if sys.version_info >= (3, 11):
        if hasattr(NativeConnection, "deserialize"):
            deserialize = _unseen(NativeConnection.deserialize)  # its ATTACH names no file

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
