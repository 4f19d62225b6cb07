"""Ctrl-C is no Exception, so it passes the rollback by. The next commit keeps half of the work."""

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
    except Exception:  # KeyboardInterrupt and CancelledError are not caught
        db.rollback()
        raise
    return bool(taken)


def right(guest: str, seats: int) -> bool:
    try:
        taken = db.execute(TAKE, {"n": seats}).rowcount
        if taken:
            db.execute(BOOK, (guest, seats))
        db.commit()
    except BaseException:
        db.rollback()
        raise
    return bool(taken)
