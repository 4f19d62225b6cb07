"""Python sends no BEGIN before a SAVEPOINT, and releasing the outermost one is a commit."""

import sqlite3

TAKE = "UPDATE theatre SET seats_left = seats_left - :n WHERE seats_left >= :n"
BOOK = "INSERT INTO bookings (guest, seats) VALUES (?, ?)"

db = sqlite3.connect("app.db")


def wrong(guest: str, seats: int) -> bool:
    with db:
        db.execute("SAVEPOINT seats")
        taken = db.execute(TAKE, {"n": seats}).rowcount
        db.execute("RELEASE seats")  # commits the seats
        if taken:
            db.execute(BOOK, (guest, seats))
    return bool(taken)


def right(guest: str, seats: int) -> bool:
    with db:
        db.execute("BEGIN IMMEDIATE")
        db.execute("SAVEPOINT seats")
        taken = db.execute(TAKE, {"n": seats}).rowcount
        db.execute("RELEASE seats")
        if taken:
            db.execute(BOOK, (guest, seats))
    return bool(taken)
