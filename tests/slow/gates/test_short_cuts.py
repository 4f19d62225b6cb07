"""Each short cut gives the answers of the long way."""

import sys
import unittest
from unittest import mock

from tests.support import SCHEMA, ProjectTest, findings, verdicts

INSERT = '"INSERT INTO orders (note) VALUES (?)"'


def entries(report):
    return [finding["accept"] for finding in findings(report)]


class ExecutemanyTest(ProjectTest):
    def trials(self, code, count, **suite):
        return self.assert_passes(code, cases=[{"id": "one", "request": {"count": count}}], **suite)

    def test_more_rows_take_no_more_trials_and_the_report_says_so(self):
        code = f"def act(db, count):\n  with db: db.executemany({INSERT}, zip(range(count)))"
        few, many, beyond_the_limit = (self.trials(code, count) for count in (4, 500, 20_000))
        self.assertEqual(few["notes"], [])
        self.assertAlmostEqual(many["trials"], few["trials"], delta=2)  # a file that grows can fail once more
        self.assertRegex(many["notes"][0], "first two and the last two rows .* leaves out 496$")
        self.assertEqual(beyond_the_limit["cases"][0]["statements"], 20_002)
        self.assertEqual(self.report(0, "--only", "one/error/20001")["passed"], 1)
        self.assert_refused(self.run_cases("--only", "one/error/15000"), "deep in an executemany")

    def test_a_loop_and_rows_outside_a_transaction_get_no_cut(self):
        loop = f"def act(db, count):\n  with db: [db.execute({INSERT}, [n]) for n in range(count)]"
        self.assertGreater(self.trials(loop, 9)["trials"], self.trials(loop, 8)["trials"])
        self.project(
            f"def act(db): db.executemany({INSERT}, zip(range(9)))", connection={"isolation_level": None}
        )
        self.assertEqual(len(self.report(1)["cases"][0]["grid"]), 9)

    def test_it_finds_what_trying_every_row_finds(self):
        swallowed = f"""
            def act(db):
                with db:
                    try: db.executemany({INSERT}, zip(range(9)))
                    except sqlite3.Error: pass
        """
        commits_in_the_middle = f"""
            def feed(db):
                for n in range(12):
                    if n == 6: db.commit(); db.execute("BEGIN")
                    yield [n]
            def act(db):
                with db: db.executemany({INSERT}, feed(db))
        """
        no_rollback = f"def act(db): db.executemany({INSERT}, zip(range(9))); db.commit()"

        def every_row(kind, statement):
            return kind.can_hit(statement) and kind.is_realistic_at(statement)

        for code in (swallowed, commits_in_the_middle, no_rollback):
            with self.subTest(code):
                self.project(code)
                cut = self.report(1)
                with mock.patch("effectgate.model.faults.Kind.aims_at", every_row):
                    full = self.report(1)
                self.assertLess(cut["trials"], full["trials"])
                self.assertEqual(entries(cut), entries(full))
        self.assertEqual([row["number"] for row in cut["cases"][0]["grid"]], [1, 2, 3, 9, 10, 11])
        self.assertRegex(self.run_cases().stdout, r"\n    3 .*\n  \.\.\.\n    9 ")
        self.assertEqual(verdicts(self.report(1, "--only", "one/error/6")), {"left-open"})


class ScheduleCountTest(ProjectTest):
    def schedules(self, count, table="settings", first="pass"):
        code = f"""
            def act(db):
                {first}
                for _ in range({count}): db.execute("SELECT * FROM {table}").fetchall()
                with db:
                    for _ in range({count}): db.execute(NOTE)
        """
        self.project(code, setup=[*SCHEMA, "CREATE TABLE settings (x)"])
        return self.report(0, gate="races")["trials"] - self.report(0)["trials"]

    def test_more_reads_of_settings_and_more_writes_under_the_lock_add_none(self):
        self.assertEqual(self.schedules(8), self.schedules(2))
        self.assertGreater(self.schedules(4, "orders"), self.schedules(2, "orders"))

    def test_the_pragma_of_a_full_text_table_is_no_write(self):
        code = """
            def act(db):
                with db:
                    %s
                    db.execute("SELECT * FROM words").fetchall()
                    ((quantity,),) = db.execute("SELECT quantity FROM stock").fetchall()
                    db.execute("UPDATE stock SET quantity = ?", [quantity - 1])
        """
        self.assert_needs_the_lock(code, setup=[*SCHEMA, "CREATE VIRTUAL TABLE words USING fts5 (x)"])
        trace = self.report(1, gate="races")["cases"][0]["trace"]
        self.assertEqual([event["sql"] for event in trace if "commits" in event], ["COMMIT"])

    def test_a_write_lock_counts_only_while_there_is_one_database(self):
        for first in ("db.execute(\"ATTACH ':memory:' AS other\")", "sqlite3.connect('other.db')"):
            self.assertGreater(self.schedules(4, first=first), self.schedules(2, first=first))


class LargeValueTest(ProjectTest):
    LOGGED = (
        *SCHEMA,
        "CREATE TRIGGER log AFTER INSERT ON orders BEGIN UPDATE stock SET sku = length(new.note); END",
    )

    def case(self, statement, first="pass"):
        code = f"BIG = b'x' * 2**21\ndef act(db):\n  {first}\n  with db: {statement}"
        return self.assert_passes(code, "effects", setup=self.LOGGED)["cases"][0]

    @unittest.skipIf(sys.version_info < (3, 11), "needs Connection.setlimit")
    def test_it_is_stored_whole_and_traced_as_its_placeholder(self):
        for statement, count, length in [
            (f"db.execute({INSERT}, [BIG])", 1, 2**21),
            (f"db.execute({INSERT}, ['é' * 2**21])", 1, 2**21),
            (f"db.executemany({INSERT}, [[BIG], (memoryview(BIG + BIG),)])", 2, 2**22),
            ('db.execute("INSERT INTO orders (note) VALUES (hex(:big))", {"big": BIG})', 1, 2**22),
        ]:
            with self.subTest(statement):
                case = self.case(statement)
                self.assertEqual([len(event["sql"]) < 50 for event in case["trace"]], [True] * (count + 2))
                self.assertEqual(case["changes"]["stock"]["added"], [[str(length), 10]])
                self.assertIn(length, case["changes"]["orders"]["added"][-1][1].values())

    def test_an_adapter_and_the_codes_own_trace_get_what_they_would(self):
        case = self.case(f"db.execute({INSERT}, [BIG])", "sqlite3.register_adapter(bytes, lambda b: b * 2)")
        self.assertEqual(case["changes"]["stock"]["added"], [[str(2**22), 10]])
        self.case(
            f"db.execute({INSERT}, [BIG]); assert len(seen[1]) > 2**22",
            "db.set_trace_callback((seen := []).append)",
        )

    def test_it_can_be_failed_and_one_changed_byte_shows(self):
        code = f"""
            def act(db):
                with db:
                    try: db.execute({INSERT}, [b"x" * 2**21])
                    except sqlite3.Error: db.execute({INSERT}, [b"x" * (2**21 - 1) + b"y"])
        """
        self.assertIn("error", self.assert_finds("torn", code)["faults"])
