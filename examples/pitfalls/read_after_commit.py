"""A read can fail too. After the commit, its error tells the caller that a booking failed."""

import sqlite3

TAKE = "UPDATE theatre SET seats_left = seats_left - :n WHERE seats_left >= :n"
BOOK = "INSERT INTO bookings (guest, seats) VALUES (?, ?)"
LEFT = "SELECT seats_left FROM theatre"

db = sqlite3.connect("app.db")


def wrong(guest: str, seats: int) -> bool:
    with db:
        if not db.execute(TAKE, {"n": seats}).rowcount:
            return False
        db.execute(BOOK, (guest, seats))
    print("seats left:", db.execute(LEFT).fetchone()[0])  # may raise, with the booking kept
    return True


def right(guest: str, seats: int) -> bool:
    with db:
        if not db.execute(TAKE, {"n": seats}).rowcount:
            return False
        db.execute(BOOK, (guest, seats))
        (left,) = db.execute(LEFT).fetchone()
    print("seats left:", left)
    return True
