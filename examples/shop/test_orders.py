"""Ordinary tests, which both versions pass. `effectgate watch` tells them apart."""

import sqlite3
import unittest
from pathlib import Path

import shop


class OrdersTest(unittest.TestCase):
    def setUp(self) -> None:
        self.db = sqlite3.connect(":memory:")
        self.addCleanup(self.db.close)
        self.db.executescript(Path(__file__).with_name("schema.sql").read_text(encoding="utf-8"))

    def test_one_step(self) -> None:
        self.assertEqual(shop.place_order(self.db, "tea", 2), 1)

    def test_two_steps(self) -> None:
        self.assertEqual(shop.place_order_in_two_steps(self.db, "tea", 2), 1)


if __name__ == "__main__":
    unittest.main()
