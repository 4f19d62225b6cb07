"""What comes before a call and gets no fault: the setup, "before", and opening the connection."""

import sqlite3
from contextlib import closing
from typing import Any, NamedTuple

from effectgate.errors import CannotRun
from effectgate.suite.values import Function, Program, Script, Settings
from effectgate.worker.background import Background
from effectgate.worker.calling import Caller
from effectgate.worker.given import connect_with
from effectgate.worker.loader import Loaded, Loader
from effectgate.worker.probe import Probe


class Setups(NamedTuple):
    program: Program
    path: str  # of the database
    loader: Loader
    caller: Caller
    probe: Probe

    def run_function(self, setup: Function) -> None:
        function, background = self.loader.load(setup), Background(self.probe)
        try:
            self.caller.call(function, [self.path], {}, background)
        except BaseException as error:
            raise self.loader.failure(f"{setup.label}: setup", error) from None
        background.end_threads()
        if self.probe.open_transactions():
            raise CannotRun(f"{setup.label}: setup left a transaction open; commit it")

    def run_script(self, script: Script) -> None:
        if not script.statements:
            return
        with closing(sqlite3.connect(self.path, isolation_level=None)) as connection:
            connection.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY")
            for place, sql in script.statements:
                try:
                    connection.execute(sql).fetchall()
                except (sqlite3.Error, sqlite3.Warning) as error:
                    raise CannotRun(f"{place}: setup failed: {error}; correct this SQL") from None
            if connection.in_transaction:
                raise CannotRun(f"{place}: setup left a transaction open; add a COMMIT")
        self.probe.databases.clear()  # the code may open this one through another driver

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
        if self.probe.lasting_transactions():
            raise CannotRun(f"{what} left a transaction open; commit it")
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
