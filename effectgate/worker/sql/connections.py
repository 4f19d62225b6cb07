"""Subclasses of a driver's Connection and Cursor. They report errors, which SQLite's callbacks don't."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from effectgate.model.state import SCHEMA_TABLE
from effectgate.worker.patch.functions import replace_in
from effectgate.worker.sql.drivers import SQLITE3, Driver
from effectgate.worker.sql.recorder import Recorder
from effectgate.worker.sql.tracer import Tracer

# Python's own, and the copies of it that bring another build of SQLite.
DRIVERS = ("_sqlite3", "pysqlite3._sqlite3", "sqlean._sqlite3", "sqlcipher3._sqlite3")


Options = tuple[tuple[Any, ...], dict[str, Any]]  # the arguments of `connect`, after the database
Opener = Callable[[Driver, Any, Any, Options], Tracer]  # also gets a new connection object and the database


def install(opener: Opener) -> None:
    for name in DRIVERS:
        replace_in(name, lambda module: _traced(opener, module))


def opener_for(recorder: Recorder, kind: type[Tracer] = Tracer) -> Opener:
    def opener(driver: Driver, connection: Any, database: Any, options: Options) -> Tracer:
        path = recorder.guard.database(database)  # first, since sqlite3's copies raise no audit event
        driver.keep_temporary_files_in(recorder.guard.temporary)
        driver.Connection.__init__(connection, database, *options[0], **options[1])
        return kind(recorder, driver, connection, path)

    return opener


def is_traced(target: object) -> bool:
    return hasattr(type(target), "_effectgate_tracer")


def tracer_of(target: Any) -> Tracer:
    """For a connection, or one of its cursors."""
    tracer: Tracer = (target if is_traced(target) else target.connection)._effectgate_tracer
    return tracer


def _traced(opener: Opener, module: ModuleType) -> dict[str, object]:
    """Replace `connect` and the classes too, so that a user's subclass inherits from ours."""
    native = SQLITE3 if module.connect is SQLITE3.connect else Driver(module)

    class Cursor(native.Cursor):  # type: ignore[misc, name-defined]
        execute = _requesting(native.Cursor.execute)
        executemany = _requesting(native.Cursor.executemany)
        executescript = _requesting(native.Cursor.executescript)
        fetchone = _fetching(native.Cursor.fetchone)
        fetchmany = _fetching(native.Cursor.fetchmany)
        fetchall = _fetching(native.Cursor.fetchall)
        __next__ = _fetching(native.Cursor.__next__)

    def on_new_cursor(name: str) -> Any:
        # From Python 3.11, sqlite3's shortcuts pass over a cursor() that a subclass overrides.
        passes_over = sys.version_info >= (3, 11) and module.__name__ == "_sqlite3"

        def execute(self: "Connection", *args: Any, **kwargs: Any) -> Any:
            cursor = Connection.cursor(self) if passes_over else self.cursor()
            return getattr(cursor, name)(*args, **kwargs)

        return execute

    class Connection(native.Connection):  # type: ignore[misc, name-defined]
        _effectgate_tracer: Tracer | None = None

        def __init__(self, database: Any, *args: Any, **kwargs: Any) -> None:
            self._effectgate_tracer = opener(native, self, database, (args, kwargs))

        execute = on_new_cursor("execute")
        executemany = on_new_cursor("executemany")
        executescript = on_new_cursor("executescript")
        commit = _requesting(native.Connection.commit)
        rollback = _requesting(native.Connection.rollback)
        __exit__ = _requesting(native.Connection.__exit__)

        def close(self) -> None:
            # With autocommit=False this runs a ROLLBACK, and SQL from that trace would crash Python.
            _unseen(native.Connection.close)(self)
            tracer_of(self).pending = frozenset()

        def cursor(self, factory: Any = Cursor) -> Any:
            return super().cursor(factory)

        def set_trace_callback(self, trace_callback: Any) -> None:
            tracer_of(self).users_trace = trace_callback

        def set_authorizer(self, authorizer_callback: Any) -> None:
            tracer_of(self).users_authorizer = authorizer_callback
            super().set_authorizer(tracer_of(self).authorize)  # so that cached statements are checked again

        def backup(self, target: Any, **options: Any) -> None:
            # No statement shows this write, so it counts as one. It waits out any lock by itself.
            tracer = tracer_of(target)
            tracer.tables, tracer.authorizations = {SCHEMA_TABLE}, 0
            tracer.begin("backup()")
            tracer.recorder.hooks.lift()
            super().backup(target, **options)
            tracer.finish()

    for name, wrap in WRAPPED_IF_PRESENT.items():
        if hasattr(native.Connection, name):
            setattr(Connection, name, wrap(getattr(native.Connection, name)))

    def connect(*args: Any, **kwargs: Any) -> Any:
        if len(args) < 6:  # the sixth is the factory
            kwargs.setdefault("factory", Connection)
        return native.connect(*args, **kwargs)

    for cls in (Connection, Cursor):  # so that inspect and mock find each method's name and signature
        for name, method in vars(cls).items():
            if callable(method) and hasattr(cls.__base__, name):
                functools.update_wrapper(method, getattr(cls.__base__, name))
    functools.update_wrapper(connect, native.connect)
    replacements: dict[str, Any] = {"connect": connect, "Connection": Connection, "Cursor": Cursor}
    for name, replacement in replacements.items():  # so that pickle finds them, and messages name them
        replacement.__module__, replacement.__qualname__ = getattr(module, name).__module__, name
    return replacements


def _requesting(method: Callable[..., Any]) -> Any:
    return lambda self, *args, **kwargs: tracer_of(self).request(method, self, *args, **kwargs)


def _unseen(method: Callable[..., Any]) -> Any:
    def run(self: Any, *args: Any, **kwargs: Any) -> Any:
        with tracer_of(self).lock, tracer_of(self).unseen():
            return method(self, *args, **kwargs)

    return run


def _fetching(method: Callable[..., Any]) -> Any:
    def fetch(self: Any, *args: Any, **kwargs: Any) -> Any:
        tracer = tracer_of(self)
        with tracer.lock:
            try:
                return tracer.in_sqlite(method, self, *args, **kwargs)
            except tracer.driver.DatabaseError as error:
                with tracer.recorder.using_hooks():
                    if tracer.is_news(error):
                        tracer.fail(error, -1)
                raise

    return fetch


def _opening_a_blob(method: Callable[..., Any]) -> Any:
    def blobopen(self: Any, table: str, *args: Any, **options: Any) -> Any:
        tracer = tracer_of(self)
        tracer.tables, tracer.authorizations = (set() if options.get("readonly") else {table}, 0)
        tracer.begin(f"blobopen({table!r})")
        with tracer.unseen():
            return method(self, table, *args, **options)

    return _requesting(blobopen)


# The ATTACH of `deserialize` names no file. pysqlite3 and the other copies say `open_blob`.
WRAPPED_IF_PRESENT = {"deserialize": _unseen, "blobopen": _opening_a_blob, "open_blob": _opening_a_blob}
