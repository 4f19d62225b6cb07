"""A rollback brings back the row, and not the file that it names."""

import sqlite3
from pathlib import Path

CANCEL = "DELETE FROM tickets WHERE guest = ?"


def set_up(path: str) -> None:
    db = sqlite3.connect(path)
    db.executescript("CREATE TABLE tickets (guest, file); INSERT INTO tickets VALUES ('ann', 'ann.pdf')")
    db.close()
    Path("ann.pdf").write_text("Row 3, seats 1 and 2")


def wrong(db: sqlite3.Connection, guest: str) -> None:
    with db:
        db.execute(CANCEL, (guest,))
        Path(f"{guest}.pdf").unlink(missing_ok=True)  # the commit can still fail


def right(db: sqlite3.Connection, guest: str) -> None:
    with db:
        db.execute(CANCEL, (guest,))
    Path(f"{guest}.pdf").unlink(missing_ok=True)  # at worst, a file that no row names is left
