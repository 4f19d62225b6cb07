"""A retry starts from wherever the failed attempt stopped, unless that was rolled back."""

import sqlite3

TAKE = "UPDATE theatre SET seats_left = seats_left - :n WHERE seats_left >= :n"
BOOK = "INSERT INTO bookings (guest, seats) VALUES (?, ?)"

db = sqlite3.connect("app.db")


def wrong(guest: str, seats: int) -> bool:
    for _ in range(3):
        try:
            db.execute(BOOK, (guest, seats))
            if not db.execute(TAKE, {"n": seats}).rowcount:
                break
            db.commit()
            return True
        except sqlite3.OperationalError:
            continue  # the first booking is still pending
    db.rollback()
    return False


def right(guest: str, seats: int) -> bool:
    for _ in range(3):
        try:
            db.execute(BOOK, (guest, seats))
            if not db.execute(TAKE, {"n": seats}).rowcount:
                break
            db.commit()
            return True
        except sqlite3.OperationalError:
            db.rollback()
    db.rollback()
    return False
