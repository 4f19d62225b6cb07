"""A `return` is a normal way out of `with db:`, so the block commits."""

import sqlite3

TAKE = "UPDATE theatre SET seats_left = seats_left - :n WHERE seats_left >= :n"
BOOK = "INSERT INTO bookings (guest, seats) VALUES (?, ?)"

db = sqlite3.connect("app.db")


def wrong(guest: str, seats: int) -> bool:
    with db:
        db.execute(BOOK, (guest, seats))
        if not db.execute(TAKE, {"n": seats}).rowcount:
            return False  # commits the booking
    return True


def right(guest: str, seats: int) -> bool:
    with db:
        db.execute(BOOK, (guest, seats))
        if not db.execute(TAKE, {"n": seats}).rowcount:
            db.rollback()
            return False
    return True
