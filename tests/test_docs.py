"""The docs agree with the files that they quote and name."""

import re
import sqlite3
import sys
import unittest
from contextlib import closing

from tests.support import PAGES


class DocsTest(unittest.TestCase):
    def test_each_excerpt_is_in_the_file_that_it_names(self):
        pattern = r"(?s)\]\(([./\w]+)\)[^\n\]]*:\n\n```(?:json|python)\n(.*?)```"
        excerpts = [
            (page.parent / name, code) for page in PAGES for name, code in re.findall(pattern, PAGES[page])
        ]
        self.assertGreater(len(excerpts), 7)
        for path, code in excerpts:
            self.assertIn(code, path.read_text(encoding="utf-8"))

    def test_links_lead_somewhere(self):
        for page, text in PAGES.items():
            for name in re.findall(r"\]\(([^#)]+)", text):
                self.assertTrue((page.parent / name).exists(), (page.name, name))

    @unittest.skipIf(sys.version_info < (3, 12), "autocommit came with Python 3.12")
    def test_legacy_control_is_not_autocommit_true(self):
        endings = ["db.commit()", "db.rollback()", "with db: pass", "db.executescript('')"]
        for options, still_open in (({"isolation_level": None}, False), ({"autocommit": True}, True)):
            for ending in endings:
                with closing(sqlite3.connect(":memory:", **options)) as db:
                    db.execute("BEGIN")
                    exec(ending, {"db": db})
                    self.assertEqual(db.in_transaction, still_open, (options, ending))
