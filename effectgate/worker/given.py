"""The connection that the function is given: how it is opened, and what it sees."""

import sqlite3
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from effectgate.state.tables import listing, quote
from effectgate.state.values import Listing
from effectgate.suite.values import Settings
from effectgate.worker import connections, replies
from effectgate.worker.messages import Observation


def connect_with(path: str, settings: Settings) -> sqlite3.Connection:
    options: dict[str, Any] = {"isolation_level": settings.isolation_level}
    if sys.version_info >= (3, 12):  # Python has announced that its default will change
        options["autocommit"] = sqlite3.LEGACY_TRANSACTION_CONTROL
    connection: sqlite3.Connection = sqlite3.connect(path, **options)
    for name, value in settings.pragmas.items():
        literal = quote(value, "'")
        connection.execute(f"PRAGMA {quote(name)} = {literal}").fetchall()
    return connection


def observer(connection: sqlite3.Connection, tables: tuple[str, ...]) -> Callable[[], Observation]:
    """Read the settings now. The result reads the rest once the call is over."""
    watch = connections.watch_of(connection)
    driver = watch.driver

    def rows() -> dict[str, Listing]:
        found = {}
        for table in tables:
            with watch.unseen(), suppress(driver.Error, ValueError):
                found[table] = listing(driver.Cursor(connection), table)
        return found

    settings: dict[str, Any] = {
        "isolation_level": connection.isolation_level,
        "autocommit": watch.autocommit if isinstance(watch.autocommit, bool) else "legacy",
    }
    for name in ("foreign_keys", "journal_mode", "synchronous"):
        with watch.unseen(), suppress(driver.Error):
            settings[name] = replies.encode(driver.Cursor(connection).execute(f"PRAGMA {name}").fetchone()[0])
    watch.rows_after_error = rows
    return lambda: Observation(settings, watch.connection() is not None and connection.in_transaction, rows())
