"""`finally` runs after an error too, and a failed statement undoes only itself."""

import sqlite3

TAKE = "UPDATE theatre SET seats_left = seats_left - :n WHERE seats_left >= :n"
BOOK = "INSERT INTO bookings (guest, seats) VALUES (?, ?)"

db = sqlite3.connect("app.db")


def wrong(guest: str, seats: int) -> bool:
    try:
        if not db.execute(TAKE, {"n": seats}).rowcount:
            return False
        db.execute(BOOK, (guest, seats))
    finally:
        db.commit()  # keeps the seats when the booking fails
    return True


def right(guest: str, seats: int) -> bool:
    with db:
        if not db.execute(TAKE, {"n": seats}).rowcount:
            return False
        db.execute(BOOK, (guest, seats))
    return True
