"""The docs show what the kit really does."""

import json
import re
import shlex
import sqlite3
import sys
import unittest
from contextlib import closing

from support import KIT, ProjectTest, findings, linux_only

from effectgate.values import GATES

PAGES = {path: path.read_text(encoding="utf-8") for path in [KIT / "README.md", *KIT.glob("docs/*.md")]}


def comparable(output):
    """Less the interpreter's name, and counts of trials, which depend on SQLite's version."""
    return re.sub(r"(?<=replay     )\S+|\d+( of \d+)? trials", "", output)


@linux_only
class DocsTest(ProjectTest):
    def test_each_command_prints_what_is_shown(self):
        blocks = re.findall(r"(?s)```console\n\$ python3 (.*?)\n(.*?)```", "".join(PAGES.values()))
        self.assertGreater(len(blocks), 8)
        for command, shown in blocks:
            with self.subTest(command):
                printed, shown = (
                    comparable(self.python(*shlex.split(command), cwd=KIT).stdout),
                    comparable(shown),
                )
                if shown.endswith("\n...\n"):
                    shown = shown.removesuffix("...\n")
                    printed = printed[: len(shown)]
                self.assertEqual(printed, shown)

    def test_each_excerpt_is_in_the_file_that_it_names(self):
        pattern = r"(?s)\]\(([./\w]+)\)[^\n\]]*:\n\n```(?:json|python)\n(.*?)```"
        excerpts = [
            (page.parent / name, code) for page in PAGES for name, code in re.findall(pattern, PAGES[page])
        ]
        self.assertGreater(len(excerpts), 7)
        for path, code in excerpts:
            self.assertIn(code, path.read_text(encoding="utf-8"))

    def test_links_lead_somewhere_and_the_map_has_every_module(self):
        for page, text in PAGES.items():
            for name in re.findall(r"\]\(([^#)]+)", text):
                self.assertTrue((page.parent / name).exists(), (page.name, name))
        for module in KIT.glob("*.py"):
            self.assertIn(f"`{module.name}`", PAGES[KIT / "docs" / "design.md"])

    def test_the_matrix_of_pitfalls(self):
        folder = KIT / "examples" / "pitfalls"
        matrix = dict(re.findall(r"\(examples/pitfalls/(\w+\.py)\) \|(.*)\|", PAGES[KIT / "README.md"]))
        self.assertEqual(set(matrix), {path.name for path in folder.glob("*.py")})

        def row(function):
            arguments = ("--suite", folder / "suite.json", "--implementation", f"{folder / function}")
            done = self.python(KIT / "run_cases.py", *arguments, "--gate", "races", "--json")
            cells = []
            for gate in GATES:
                found = {f["verdict"] for f in findings(json.loads(done.stdout)) if f["gate"] == gate}
                cells.append(", ".join(sorted(found)) or "pass" if set(cells) <= {"pass"} else "")
            return done.returncode, cells

        for name, cells in matrix.items():
            with self.subTest(name):
                self.assertEqual(row(f"{name}:wrong"), (1, [cell.strip() for cell in cells.split("|")]))
                self.assertEqual(row(f"{name}:right"), (0, ["pass"] * 4))

    @unittest.skipIf(sys.version_info < (3, 12), "autocommit came with Python 3.12")
    def test_legacy_control_is_not_autocommit_true(self):
        endings = ["db.commit()", "db.rollback()", "with db: pass", "db.executescript('')"]
        for options, still_open in (({"isolation_level": None}, False), ({"autocommit": True}, True)):
            for ending in endings:
                with closing(sqlite3.connect(":memory:", **options)) as db:
                    db.execute("BEGIN")
                    exec(ending, {"db": db})
                    self.assertEqual(db.in_transaction, still_open, (options, ending))
