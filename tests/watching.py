"""A throwaway project with tests of its own, and `effectgate watch` run on them."""

import json
import sys
import textwrap
import unittest

from tests.support import KIT, PRELUDE, SCHEMA, ProjectTest, doubts, findings

can_watch = unittest.skipUnless(
    sys.platform == "linux" and sys.version_info >= (3, 11), "needs Linux and Python 3.11"
)
UNITTEST = (sys.executable, "-m", "unittest")
PYTEST = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider")
SCRIPT = (sys.executable, "script.py")
OPEN = f"""
def opened(where="real.db", mode="DELETE", **options):
    db = sqlite3.connect(where, **options)
    db.execute("PRAGMA journal_mode = " + mode)
    db.executescript("DROP TABLE IF EXISTS stock; DROP TABLE IF EXISTS orders;" + {";".join(SCHEMA)!r})
    return db
def count(db):
    return db.execute("SELECT count(*) FROM orders").fetchone()[0]
"""


class WatchTest(ProjectTest):
    def app(self, code, script=""):
        """The script gets all that the application defines, and `db`."""
        self.write("app.py", PRELUDE + OPEN + textwrap.dedent(code))
        self.write("script.py", f"from app import *\ndb = opened()\n{textwrap.dedent(script)}")

    def words(self, *flags, command=SCRIPT):
        self.env["PYTHONPATH"] = str(KIT)
        return [sys.executable, "-m", "effectgate", "watch", *flags, "--", *command]

    def watch(self, status, *flags, command=SCRIPT):
        """The JSON report. The text is in `self.done`."""
        self.done = self.execute(self.words("--json", "../report.json", *flags, command=command))
        self.assertEqual(self.done.returncode, status, self.done.stdout[-4000:] + self.done.stderr[-4000:])
        return json.loads((self.root / "report.json").read_bytes())

    def watch_act(self, status, code, script, *flags):
        self.app(code, script)
        return self.watch(status, "--function", "app:act", *flags)

    def assert_cause(self, cause, words, code, script, *flags):
        report = self.watch_act(3, code, script, *flags)
        self.assertEqual((report["watch"]["causes"], findings(report)), ({cause: 1}, []), doubts(report))
        self.assertIn(words, doubts(report))
        self.assertIn(f"inconclusive, by cause: 1 {cause}", self.done.stdout)


def answers(report):
    """By the label of each call: its verdicts, or else its status."""
    return {
        case["id"].removeprefix(case["test"] + " "): " ".join(
            sorted({f["verdict"] for f in case["findings"]})
        )
        or case["status"]
        for case in report["cases"]
    }


def by_endpoint(report):
    """The verdicts of each endpoint's calls, or else their worst status."""
    found = {}
    for case in report["cases"]:
        found.setdefault(case["endpoint"], set()).update(
            [case["status"], *(f["verdict"] for f in case["findings"])]
        )
    return {name: " ".join(sorted(words - {"passed", "failed"})) or "passed" for name, words in found.items()}
