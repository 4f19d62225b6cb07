"""`with db:` only ends a transaction. Under isolation_level=None, nothing begins one."""

import sqlite3

TAKE = "UPDATE theatre SET seats_left = seats_left - :n WHERE seats_left >= :n"
BOOK = "INSERT INTO bookings (guest, seats) VALUES (?, ?)"

db = sqlite3.connect("app.db", isolation_level=None)


def wrong(guest: str, seats: int) -> bool:
    with db:  # each statement commits alone
        if not db.execute(TAKE, {"n": seats}).rowcount:
            return False
        db.execute(BOOK, (guest, seats))
    return True


def right(guest: str, seats: int) -> bool:
    with db:
        db.execute("BEGIN IMMEDIATE")
        if not db.execute(TAKE, {"n": seats}).rowcount:
            return False
        db.execute(BOOK, (guest, seats))
    return True
