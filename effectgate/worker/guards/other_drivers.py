"""Drivers such as APSW open SQLite files too. Their statements can't be seen, so their use is noted."""

import sqlite3
import sys
import weakref
from contextlib import suppress
from typing import Any

from effectgate.worker.guards.audit import Guard


class OtherDrivers:
    def __init__(self, guard: Guard) -> None:
        self.guard = guard
        self.driver: str | None = None  # one that has opened a database of the state
        self.server_driver = ""  # one that has connected to a database server
        self.apsw_connections: weakref.WeakSet[Any] = weakref.WeakSet()

    def opening(self, driver: str, database: Any, read_only: bool = False) -> bool:
        """Guard a database that is about to be opened, and say whether it is part of the state."""
        if path := self.guard.database(database, read_only):
            self.driver = driver
        return path is not None

    def opening_apsw(self, connection: Any, /, filename: str, flags: int = 0, *_: Any, **__: Any) -> None:
        apsw = sys.modules["apsw"]
        if self._guard_attachments not in apsw.connection_hooks:
            apsw.connection_hooks.append(self._guard_attachments)
        in_memory, read_only = flags & apsw.SQLITE_OPEN_MEMORY, flags & apsw.SQLITE_OPEN_READONLY
        if not in_memory and self.opening("APSW", filename, bool(read_only)):
            self.apsw_connections.add(connection)

    def in_transaction(self) -> list[bool]:
        """For each of APSW's connections to the state that is still open."""
        answers = []
        for connection in list(self.apsw_connections):
            with suppress(sys.modules["apsw"].ConnectionClosedError):
                answers.append(not connection.getautocommit())
        return answers

    def _guard_attachments(self, connection: Any) -> None:
        connection.setauthorizer(self._authorize)

    def _authorize(self, action: int, name: str | None, *_: object) -> int:
        if action == sqlite3.SQLITE_ATTACH:  # VACUUM INTO comes here too
            if name is None:
                self.guard.refuse("attach a database whose name can't be told", "write the name in the SQL")
            else:
                self.opening("APSW", name)
        return sqlite3.SQLITE_OK
