"""The real sqlite3, saved before the probe replaces it, for connections that no trial may see."""

import os
import sqlite3
from contextlib import closing, suppress

NativeConnection = sqlite3.Connection
NativeCursor = sqlite3.Cursor
native_connect = sqlite3.connect


def take_lock(path: str, sql: str) -> sqlite3.Connection | None:
    """A connection that holds the lock which `sql` takes, if that can be had at once."""
    holder = None
    try:
        if os.path.isfile(path):
            holder = native_connect(path, timeout=0, check_same_thread=False)
            holder.executescript(sql)
        return holder
    except sqlite3.DatabaseError:
        if holder:
            holder.close()
        return None


def is_write_locked(path: str) -> bool:
    if holder := take_lock(path, "BEGIN IMMEDIATE"):
        holder.close()
    return holder is None and os.path.isfile(path)


def can_expire_statements() -> bool:
    """Whether setting the authorizer inside a trace has each statement compiled anew.

    That is undocumented, and SQLite 3.28 aborts the statement instead.
    """
    seen: list[int] = []

    def authorize(action: int, *_: object) -> int:
        seen.append(action)
        return sqlite3.SQLITE_OK

    with closing(native_connect(":memory:", isolation_level=None)) as connection:
        connection.execute("CREATE TABLE t (x)")
        connection.set_authorizer(authorize)
        connection.set_trace_callback(lambda _: connection.set_authorizer(authorize))
        with suppress(sqlite3.Error):
            connection.executemany("INSERT INTO t VALUES (?)", [(1,), (2,), (3,)])
    return seen.count(sqlite3.SQLITE_INSERT) == 3
