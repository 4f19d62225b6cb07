"""APSW opens SQLite files too. The probe can't see its statements, but must know of its connections."""

import sqlite3
import sys
import weakref
from contextlib import suppress
from typing import Any

from effectgate.worker.guards import Guard


class Unwatched:
    def __init__(self, guard: Guard) -> None:
        self.guard = guard
        self.connections: weakref.WeakSet[Any] = weakref.WeakSet()  # to databases of the state
        self.reached_the_state = False

    def opening(self, connection: Any, /, filename: str, flags: int = 0, *_: object, **__: object) -> None:
        apsw = sys.modules["apsw"]
        if self._guard_attachments not in apsw.connection_hooks:
            apsw.connection_hooks.append(self._guard_attachments)
        in_memory, read_only = flags & apsw.SQLITE_OPEN_MEMORY, flags & apsw.SQLITE_OPEN_READONLY
        if not in_memory and self.guard.database(filename, bool(read_only)):
            self.connections.add(connection)
            self.reached_the_state = True

    def in_transaction(self) -> list[bool]:
        """For each connection that is still open."""
        answers = []
        for connection in list(self.connections):
            with suppress(sys.modules["apsw"].ConnectionClosedError):
                answers.append(not connection.getautocommit())
        return answers

    def _guard_attachments(self, connection: Any) -> None:
        connection.setauthorizer(self._authorize)

    def _authorize(self, action: int, name: str | None, *_: object) -> int:
        if action == sqlite3.SQLITE_ATTACH:  # VACUUM INTO comes here too
            if name is None:
                self.guard.refuse("attach a database whose name can't be told", "write the name in the SQL")
            self.reached_the_state |= bool(self.guard.database(name))
        return sqlite3.SQLITE_OK
