"""Python begins a transaction at the first write, so an earlier read is outside it."""

import sqlite3

LEFT = "SELECT seats_left FROM theatre"
ASSIGN = "UPDATE theatre SET seats_left = ?"
BOOK = "INSERT INTO bookings (guest, seats) VALUES (?, ?)"

db = sqlite3.connect("app.db")


def wrong(guest: str, seats: int) -> bool:
    with db:
        (left,) = db.execute(LEFT).fetchone()  # two callers can read the same number
        if left < seats:
            return False
        db.execute(ASSIGN, (left - seats,))
        db.execute(BOOK, (guest, seats))
    return True


def right(guest: str, seats: int) -> bool:
    with db:
        db.execute("BEGIN IMMEDIATE")
        (left,) = db.execute(LEFT).fetchone()
        if left < seats:
            return False
        db.execute(ASSIGN, (left - seats,))
        db.execute(BOOK, (guest, seats))
    return True
