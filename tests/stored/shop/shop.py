"""Placing an order. Both versions pass any test in which nothing goes wrong."""

import sqlite3


class OutOfStock(Exception):
    pass


def place_order(db: sqlite3.Connection, sku: str, quantity: int) -> int | None:
    with db:
        take_from_stock(db, sku, quantity)
        return db.execute("INSERT INTO orders VALUES (NULL, ?, ?)", (sku, quantity)).lastrowid


def place_order_in_two_steps(db: sqlite3.Connection, sku: str, quantity: int) -> int | None:
    with db:
        take_from_stock(db, sku, quantity)
    with db:
        return db.execute("INSERT INTO orders VALUES (NULL, ?, ?)", (sku, quantity)).lastrowid


def take_from_stock(db: sqlite3.Connection, sku: str, quantity: int) -> None:
    sql = "UPDATE stock SET quantity = quantity - ? WHERE sku = ? AND quantity >= ?"
    if not db.execute(sql, (quantity, sku, quantity)).rowcount:
        raise OutOfStock(sku)
