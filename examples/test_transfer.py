"""An ordinary test of the baseline transfer. It looks only at the reply, so it passes."""

import json
import sqlite3
import unittest
from pathlib import Path

from transfer import transfer_baseline

SETUP = json.loads((Path(__file__).parent.parent / "cases.json").read_bytes())["setup"]


class TransferTest(unittest.TestCase):
    def setUp(self) -> None:
        self.db = sqlite3.connect(":memory:", isolation_level=None)
        self.addCleanup(self.db.close)
        self.db.executescript(";".join(SETUP))

    def test_ghost(self) -> None:
        self.assertEqual(transfer_baseline(self.db, "alice", "ghost", 2000)["status"], "rejected")
