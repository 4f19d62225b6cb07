"""The rollback is right, but the reply does not mention it."""

import sqlite3

TAKE = "UPDATE theatre SET seats_left = seats_left - :n WHERE seats_left >= :n"
BOOK = "INSERT INTO bookings (guest, seats) VALUES (?, ?)"

db = sqlite3.connect("app.db")


def wrong(guest: str, seats: int) -> bool:
    try:
        with db:
            if not db.execute(TAKE, {"n": seats}).rowcount:
                return False
            db.execute(BOOK, (guest, seats))
    except sqlite3.Error as error:
        print("booking failed:", error)  # and falls through to True
    return True


def right(guest: str, seats: int) -> bool:
    try:
        with db:
            if not db.execute(TAKE, {"n": seats}).rowcount:
                return False
            db.execute(BOOK, (guest, seats))
    except sqlite3.Error as error:
        print("booking failed:", error)
        return False
    return True
