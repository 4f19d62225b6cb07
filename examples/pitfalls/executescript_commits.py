"""`executescript` commits the open transaction before it runs its script."""

import sqlite3

TAKE = "UPDATE theatre SET seats_left = seats_left - :n WHERE seats_left >= :n"
BOOK = "INSERT INTO bookings (guest, seats) VALUES (?, ?)"
TIDY = "DELETE FROM bookings WHERE seats = 0;"

db = sqlite3.connect("app.db")


def wrong(guest: str, seats: int) -> bool:
    with db:
        if not db.execute(TAKE, {"n": seats}).rowcount:
            return False
        db.executescript(TIDY)  # commits the seats
        db.execute(BOOK, (guest, seats))
    return True


def right(guest: str, seats: int) -> bool:
    with db:
        if not db.execute(TAKE, {"n": seats}).rowcount:
            return False
        db.execute(TIDY)
        db.execute(BOOK, (guest, seats))
    return True
