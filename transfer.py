"""One money transfer, written three ways. The first two give the same replies.

Each function takes a connection opened with isolation_level=None. Python then opens no
transaction by itself, and a statement outside BEGIN ... COMMIT is committed as it runs.
"""

import sqlite3

MAX_AMOUNT_CENTS = 1_000_000

BALANCE = "SELECT balance_cents FROM accounts WHERE id = ?"
DEBIT = "UPDATE accounts SET balance_cents = balance_cents - ? WHERE id = ?"
CREDIT = "UPDATE accounts SET balance_cents = balance_cents + ? WHERE id = ?"
RECORD = "INSERT INTO transfers (source_id, destination_id, amount_cents) VALUES (?, ?, ?)"

Reply = dict[str, object]


def transfer_baseline(
    connection: sqlite3.Connection,
    source_id: str,
    destination_id: str,
    amount_cents: int,
    *,
    fail_after_debit: bool = False,
) -> Reply:
    """Wrong on purpose: it can answer "rejected" and keep the money."""
    if not is_valid_amount(amount_cents):
        return rejected("invalid_amount")
    try:
        available = balance(connection, source_id)
        if available is None:
            return rejected("unknown_source")
        if available < amount_cents:
            return rejected("insufficient_balance")

        # The defect. No transaction is open, so no rejection below can take this back.
        connection.execute(DEBIT, (amount_cents, source_id))
        if fail_after_debit:
            violate_a_constraint(connection, source_id, destination_id)
        if balance(connection, destination_id) is None:
            return rejected("unknown_destination")
        connection.execute(CREDIT, (amount_cents, destination_id))
        record = connection.execute(RECORD, (source_id, destination_id, amount_cents))
    except sqlite3.Error:
        return rejected("processing_failed")
    return accepted(record.lastrowid)


def transfer_corrected(
    connection: sqlite3.Connection,
    source_id: str,
    destination_id: str,
    amount_cents: int,
    *,
    fail_after_debit: bool = False,
) -> Reply:
    """All or nothing: the checks and the three writes share one transaction."""
    if not is_valid_amount(amount_cents):
        return rejected("invalid_amount")
    # Outside the try: without the lock there is nothing to undo, and the caller gets the error.
    connection.execute("BEGIN IMMEDIATE")
    try:
        available = balance(connection, source_id)
        if available is None:
            return roll_back_and_reject(connection, "unknown_source")
        if balance(connection, destination_id) is None:
            return roll_back_and_reject(connection, "unknown_destination")
        if available < amount_cents:
            return roll_back_and_reject(connection, "insufficient_balance")

        connection.execute(DEBIT, (amount_cents, source_id))
        if fail_after_debit:
            violate_a_constraint(connection, source_id, destination_id)
        connection.execute(CREDIT, (amount_cents, destination_id))
        record = connection.execute(RECORD, (source_id, destination_id, amount_cents))
        connection.execute("COMMIT")
    except sqlite3.Error:
        return roll_back_and_reject(connection, "processing_failed")
    return accepted(record.lastrowid)


def transfer_reject_all(
    connection: sqlite3.Connection,
    source_id: str,
    destination_id: str,
    amount_cents: int,
    *,
    fail_after_debit: bool = False,
) -> Reply:
    """Never loses a cent and never moves one. A good test must fail this too."""
    return rejected("processing_failed")


def is_valid_amount(amount: object) -> bool:
    # Not isinstance, which takes True for an int.
    return type(amount) is int and 1 <= amount <= MAX_AMOUNT_CENTS


def balance(connection: sqlite3.Connection, account_id: str) -> int | None:
    row = connection.execute(BALANCE, (account_id,)).fetchone()
    return None if row is None else int(row[0])


def violate_a_constraint(connection: sqlite3.Connection, source_id: str, destination_id: str) -> None:
    """The seam, for tests only: SQLite's own CHECK refuses a transfer of zero cents."""
    connection.execute(RECORD, (source_id, destination_id, 0))


def roll_back_and_reject(connection: sqlite3.Connection, reason: str) -> Reply:
    # A disk error may have ended the transaction already, and ROLLBACK would then raise.
    if connection.in_transaction:
        connection.execute("ROLLBACK")
    return rejected(reason)


def accepted(transfer_id: int | None) -> Reply:
    return {"status": "accepted", "transfer_id": transfer_id}


def rejected(reason: str) -> Reply:
    return {"status": "rejected", "reason": reason}
