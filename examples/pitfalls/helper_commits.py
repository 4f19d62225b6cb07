"""`with db:` does not nest. A helper's block commits its caller's transaction."""

import sqlite3

TAKE = "UPDATE theatre SET seats_left = seats_left - :n WHERE seats_left >= :n"
BOOK = "INSERT INTO bookings (guest, seats) VALUES (?, ?)"

db = sqlite3.connect("app.db")


def take(seats: int) -> bool:
    return db.execute(TAKE, {"n": seats}).rowcount > 0


def take_and_commit(seats: int) -> bool:
    with db:
        return take(seats)


def wrong(guest: str, seats: int) -> bool:
    with db:
        if not take_and_commit(seats):
            return False
        db.execute(BOOK, (guest, seats))
    return True


def right(guest: str, seats: int) -> bool:
    with db:
        if not take(seats):
            return False
        db.execute(BOOK, (guest, seats))
    return True
