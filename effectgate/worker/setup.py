"""What comes before a call and gets no fault: the setup, "before", and opening the connection."""

import sqlite3
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, NamedTuple

from effectgate.model import errors, outcome, state
from effectgate.model.program import Function, Program, Script, Settings
from effectgate.snapshot.tables import listing, quote
from effectgate.worker import call, replies
from effectgate.worker.loader import Loaded, Loader
from effectgate.worker.sql import connections
from effectgate.worker.sql.recorder import Recorder


class Setups(NamedTuple):
    program: Program
    path: str  # of the database
    loader: Loader
    caller: call.Caller
    recorder: Recorder

    def run_function(self, setup: Function) -> None:
        function, background = self.loader.load(setup), call.Background(self.recorder)
        try:
            self.caller.call(function, [self.path], {}, background)
        except BaseException as error:
            raise self.loader.failure(f"{setup.label}: setup", error) from None
        background.end_threads()
        if self.recorder.open_transactions():
            raise errors.CannotRun(f"{setup.label}: setup left a transaction open; commit it")

    def run_script(self, script: Script) -> None:
        if not script.statements:
            return
        with closing(sqlite3.connect(self.path, isolation_level=None)) as connection:
            connection.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY")
            for place, sql in script.statements:
                try:
                    connection.execute(sql).fetchall()
                except (sqlite3.Error, sqlite3.Warning) as error:
                    raise errors.CannotRun(f"{place}: setup failed: {error}; correct this SQL") from None
            if connection.in_transaction:
                raise errors.CannotRun(f"{place}: setup left a transaction open; add a COMMIT")
        self.recorder.databases.clear()  # the code may open this one through another driver

    def first_arguments(self, loaded: Loaded) -> list[Any]:
        prepared = self._prepare(loaded)
        if self.program.receives == "connection":
            return [self._connect(loaded)]
        return {"prepared": [prepared], "path": [self.path], "nothing": []}[self.program.receives]

    def _prepare(self, loaded: Loaded) -> Any:
        if not (self.program.before and loaded.before):
            return None
        what = f'{self.program.before.label}: "before"'
        try:
            prepared = self.caller.prepare(loaded.before, self.path)
        except BaseException as error:
            raise self.loader.failure(what, error) from None
        if self.recorder.lasting_transactions():
            raise errors.CannotRun(f"{what} left a transaction open; commit it")
        return prepared

    def _connect(self, loaded: Loaded) -> Any:
        how = self.program.connection
        try:
            if isinstance(how, Settings):
                return connect_with(self.path, how)
            assert loaded.connect
            return loaded.connect(self.path)
        except BaseException as error:
            label = how.label if isinstance(how, Function) else '"connection"'
            raise self.loader.failure(f"{label}: connecting", error) from None


def connect_with(path: str, settings: Settings) -> sqlite3.Connection:
    options: dict[str, Any] = {"isolation_level": settings.isolation_level}
    if sys.version_info >= (3, 12):  # Python has announced that its default will change
        options["autocommit"] = sqlite3.LEGACY_TRANSACTION_CONTROL
    connection: sqlite3.Connection = sqlite3.connect(path, **options)
    for name, value in settings.pragmas.items():
        connection.execute(f"PRAGMA {quote(name)} = " + quote(value, "'")).fetchall()
    return connection


def observer(connection: sqlite3.Connection, tables: tuple[str, ...]) -> Callable[[], outcome.Observation]:
    """Read the connection's settings now, and return a function that reads the rest after the call."""
    tracer = connections.tracer_of(connection)
    driver = tracer.driver

    def rows() -> dict[str, state.Listing]:
        found = {}
        for table in tables:
            with tracer.unseen(), suppress(driver.Error, ValueError):
                found[table] = listing(driver.Cursor(connection), table)
        return found

    autocommit = tracer.autocommit if isinstance(tracer.autocommit, bool) else "legacy"
    settings: dict[str, Any] = {"isolation_level": connection.isolation_level, "autocommit": autocommit}
    for name in ("foreign_keys", "journal_mode", "synchronous"):
        with tracer.unseen(), suppress(driver.Error):
            settings[name] = replies.encode(driver.Cursor(connection).execute(f"PRAGMA {name}").fetchone()[0])
    tracer.rows_after_error = rows
    return lambda: outcome.Observation(settings, tracer.is_in_a_transaction(), rows())
