"""A rollback takes back the booking, and not the mail that confirms it."""

import smtplib
import sqlite3
from contextlib import suppress

BOOK = "INSERT INTO bookings (guest, seats) VALUES (?, ?)"

db = sqlite3.connect("app.db")


def confirm(guest: str) -> None:
    with smtplib.SMTP("mail.example.invalid") as server:
        server.sendmail("theatre@example.invalid", f"{guest}@example.invalid", "Your seats are booked.")


def wrong(guest: str, seats: int) -> bool:
    with db:
        db.execute(BOOK, (guest, seats))
        confirm(guest)  # the commit can still fail
    return True


def right(guest: str, seats: int) -> bool:
    with db:
        db.execute(BOOK, (guest, seats))
    with suppress(OSError):  # the seats are booked, with or without the mail
        confirm(guest)
    return True
