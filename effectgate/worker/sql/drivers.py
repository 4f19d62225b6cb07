"""Each driver with its original classes, for our own connections, which no trial may record."""

import os
import sqlite3
from contextlib import closing, suppress
from types import ModuleType

from effectgate.snapshot import files, tables


class Driver:
    """sqlite3, or a copy such as pysqlite3. Each has its own classes, and its own build of SQLite."""

    def __init__(self, module: ModuleType) -> None:
        self.connect, self.Connection, self.Cursor = module.connect, module.Connection, module.Cursor
        self.Error: type[sqlite3.Error] = module.Error
        self.DatabaseError: type[sqlite3.DatabaseError] = module.DatabaseError
        self.OperationalError: type[sqlite3.OperationalError] = module.OperationalError
        self.ProgrammingError: type[sqlite3.ProgrammingError] = module.ProgrammingError
        self.can_expire_statements = self._try_to_expire_statements()
        self.temporary = ""

    def take_lock(self, path: str, sql: str) -> sqlite3.Connection | None:
        """A connection that holds the lock which `sql` takes, if that can be had at once.

        Within one process, only the copy of SQLite that took a lock knows of it.
        """
        uri = files.uri(path, "mode=rw")  # so SQLite says whether it exists: a test may have mocked `os.path`
        holder: sqlite3.Connection | None = None
        try:
            holder = self.connect(uri, timeout=0, check_same_thread=False, uri=True)
            self.Cursor(holder).executescript(sql)
        except self.DatabaseError:
            if holder:
                holder.close()
            return None
        return holder  # type: ignore[no-any-return]

    def keep_temporary_files_in(self, folder: str) -> None:
        """Use a pragma, since SQLite reads TMPDIR when it is loaded, which may be before we set it."""
        if folder != self.temporary:
            self.temporary, literal = folder, tables.quote(folder, "'")
            with closing(self.connect(":memory:")) as connection, suppress(self.Error, UnicodeError):
                connection.execute(f"PRAGMA temp_store_directory = {literal}")

    def is_write_locked(self, path: str) -> bool:
        if holder := self.take_lock(path, "BEGIN IMMEDIATE"):
            holder.close()
        return holder is None and os.path.isfile(path)

    def _try_to_expire_statements(self) -> bool:
        """Whether setting the authorizer inside a trace has each statement compiled anew.

        That is undocumented, and SQLite 3.28 aborts the statement instead.
        """
        seen: list[int] = []

        def authorize(action: int, *_: object) -> int:
            seen.append(action)
            return sqlite3.SQLITE_OK

        with closing(self.connect(":memory:", isolation_level=None)) as connection:
            connection.execute("CREATE TABLE t (x)")
            connection.set_authorizer(authorize)
            connection.set_trace_callback(lambda _: connection.set_authorizer(authorize))
            with suppress(self.Error):
                connection.executemany("INSERT INTO t VALUES (?)", [(1,), (2,), (3,)])
        return seen.count(sqlite3.SQLITE_INSERT) == 3


SQLITE3 = Driver(sqlite3)
