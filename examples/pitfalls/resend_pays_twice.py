"""A caller whose reply was lost sends the request again. Only a key tells that from a new one."""

import sqlite3

PAY = "UPDATE wallets SET cents = cents - ? WHERE guest = ?"
REMEMBER = "INSERT INTO payments (key) VALUES (?) ON CONFLICT (key) DO NOTHING"

db = sqlite3.connect("app.db")


def wrong(guest: str, cents: int, key: str) -> bool:
    with db:
        db.execute(REMEMBER, (key,))
        db.execute(PAY, (cents, guest))  # also when the key was there
    return True


def right(guest: str, cents: int, key: str) -> bool:
    with db:
        if db.execute(REMEMBER, (key,)).rowcount:
            db.execute(PAY, (cents, guest))
    return True
