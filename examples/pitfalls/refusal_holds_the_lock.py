"""An UPDATE that matches no row still opens a transaction, and takes the write lock."""

import sqlite3

TAKE = "UPDATE theatre SET seats_left = seats_left - :n WHERE seats_left >= :n"
BOOK = "INSERT INTO bookings (guest, seats) VALUES (?, ?)"

db = sqlite3.connect("app.db")


def wrong(guest: str, seats: int) -> bool:
    if not db.execute(TAKE, {"n": seats}).rowcount:
        return False  # every other writer now waits for this connection
    with db:
        db.execute(BOOK, (guest, seats))
    return True


def right(guest: str, seats: int) -> bool:
    with db:
        if not db.execute(TAKE, {"n": seats}).rowcount:
            return False
        db.execute(BOOK, (guest, seats))
    return True
