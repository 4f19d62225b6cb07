"""The docs agree with the files that they quote and name."""

import re
import sqlite3
import sys
import unittest
from contextlib import closing

from tests.support import KIT, PAGES


class DocsTest(unittest.TestCase):
    def test_each_excerpt_is_in_the_file_that_it_names(self):
        pattern = r"(?s)\]\(([./\w]+)\)[^\n\]]*:\n\n```(?:json|python)\n(.*?)```"
        excerpts = [
            (page.parent / name, code) for page in PAGES for name, code in re.findall(pattern, PAGES[page])
        ]
        self.assertGreater(len(excerpts), 7)
        for path, code in excerpts:
            self.assertIn(code, path.read_text(encoding="utf-8"))

    def test_links_lead_to_a_file_and_a_heading(self):
        pages = PAGES | {KIT / "CHANGELOG.md": (KIT / "CHANGELOG.md").read_text(encoding="utf-8")}
        for page, text in pages.items():
            for name, anchor in re.findall(r"\]\(([^#)]*)#?([^)]*)\)", text):
                target = (page.parent / name).resolve() if name else page
                self.assertTrue(target.exists(), (page.name, name))
                headings = re.findall(r"(?m)^#+ (.*)", pages[target]) if anchor else [""]
                anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
                self.assertIn(anchor, anchors, page.name)

    def test_the_manual_is_short_and_no_transcript_or_suite_stands_twice(self):
        self.assertLessEqual(len(PAGES), 13)
        text = "".join(PAGES.values())
        blocks = [*re.findall(r"```console\n(.*)", text), *re.findall(r"(?s)```json\n(.*?)```", text)]
        self.assertEqual([block for block in blocks if blocks.count(block) > 1], [])

    @unittest.skipIf(sys.version_info < (3, 12), "autocommit came with Python 3.12")
    def test_legacy_control_is_not_autocommit_true(self):
        endings = ["db.commit()", "db.rollback()", "with db: pass", "db.executescript('')"]
        for options, still_open in (({"isolation_level": None}, False), ({"autocommit": True}, True)):
            for ending in endings:
                with closing(sqlite3.connect(":memory:", **options)) as db:
                    db.execute("BEGIN")
                    exec(ending, {"db": db})
                    self.assertEqual(db.in_transaction, still_open, (options, ending))
