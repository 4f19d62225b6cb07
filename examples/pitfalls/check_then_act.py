"""The subtraction is atomic, but the check that allowed it may no longer hold."""

import sqlite3

LEFT = "SELECT seats_left FROM theatre"
SUBTRACT = "UPDATE theatre SET seats_left = seats_left - ?"
BOOK = "INSERT INTO bookings (guest, seats) VALUES (?, ?)"

db = sqlite3.connect("app.db")


def wrong(guest: str, seats: int) -> bool:
    if db.execute(LEFT).fetchone()[0] < seats:  # two callers can both get past this
        return False
    with db:
        db.execute(SUBTRACT, (seats,))
        db.execute(BOOK, (guest, seats))
    return True


def right(guest: str, seats: int) -> bool:
    with db:
        if not db.execute(SUBTRACT + " WHERE seats_left >= ?", (seats, seats)).rowcount:
            return False
        db.execute(BOOK, (guest, seats))
    return True
