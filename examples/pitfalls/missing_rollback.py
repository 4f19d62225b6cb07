"""An error does not end the transaction. The next commit on this connection keeps its half."""

import sqlite3

TAKE = "UPDATE theatre SET seats_left = seats_left - :n WHERE seats_left >= :n"
BOOK = "INSERT INTO bookings (guest, seats) VALUES (?, ?)"

db = sqlite3.connect("app.db")


def wrong(guest: str, seats: int) -> bool:
    try:
        taken = db.execute(TAKE, {"n": seats}).rowcount
        if taken:
            db.execute(BOOK, (guest, seats))
        db.commit()
    except sqlite3.Error:
        return False  # the seats are still pending
    return bool(taken)


def right(guest: str, seats: int) -> bool:
    try:
        taken = db.execute(TAKE, {"n": seats}).rowcount
        if taken:
            db.execute(BOOK, (guest, seats))
        db.commit()
    except sqlite3.Error:
        db.rollback()
        return False
    return bool(taken)
