"""Telling two states apart."""

import random
import shutil
import sqlite3
from collections import Counter
from contextlib import closing

from effectgate.model.state import Part, row_of
from effectgate.snapshot.reader import StateReader
from tests.support import ProjectTest, rows

FTS = "CREATE VIRTUAL TABLE f USING fts5(x); INSERT INTO f VALUES ('a b'); INSERT INTO f VALUES ('c')"
EXTERNAL = (
    "CREATE TABLE t (x); CREATE VIRTUAL TABLE f USING fts{}(x, content='t'); INSERT INTO t VALUES ('a')"
)
RTREE = "CREATE VIRTUAL TABLE r USING rtree(id, a, b); INSERT INTO r VALUES (1, 0, 1)"


T = Part(None, "t")


def table(value, column="x"):
    return f"CREATE TABLE t ({column}); INSERT INTO t VALUES ({value})"


class StateTest(ProjectTest):
    def execute(self, path, script):
        with closing(sqlite3.connect(path)) as db:
            db.create_collation("backwards", lambda a, b: (a < b) - (a > b))
            db.create_function("twice", 1, lambda x: x * 2, deterministic=True)
            db.executescript(f"PRAGMA synchronous = OFF; {script}")

    def state(self, setup, change, file="app.db", volatile=()):
        self.old, self.new = self.folder / "old", self.folder / "new"
        for folder in (self.old, self.new):
            shutil.rmtree(folder, ignore_errors=True)
        self.old.mkdir()
        self.execute(self.old / "app.db", setup)
        shutil.copytree(self.old, self.new)
        self.execute(self.new / file, change)
        state = StateReader("app.db", volatile, ()).state(str(self.new), str(self.old))
        self.assertEqual(state.unreadable, ())
        return state

    def test_changes_that_are_easy_to_miss(self):
        odd = '"a ""b"".c; DROP"'
        for setup, change, changed in [
            (table(1), "UPDATE t SET x = 1.0", "t"),
            (table(1), "UPDATE t SET x = '1'", "t"),
            (table("'a'"), "UPDATE t SET x = x'61'", "t"),
            (table("''"), "UPDATE t SET x = NULL", "t"),
            (table(0.1), "UPDATE t SET x = 0.10000000000000002", "t"),
            (table(2**63 - 1, "x INTEGER"), "UPDATE t SET x = x + 1", "t"),
            (table(1), "INSERT INTO t VALUES (1)", "t"),
            (table("'a'", "x COLLATE NOCASE"), "UPDATE t SET x = 'A'", "t"),
            (table("'a'", "x COLLATE RTRIM"), "UPDATE t SET x = 'a '", "t"),
            (table("CAST(x'ff' AS TEXT)"), "UPDATE t SET x = CAST(x'fe' AS TEXT)", "t"),
            (table("CAST(x'610062' AS TEXT)"), "UPDATE t SET x = CAST(x'610063' AS TEXT)", "t"),
            (table("zeroblob(5000)"), "UPDATE t SET x = zeroblob(5001)", "t"),
            (table("1, 1", "rowid, _rowid_"), "UPDATE t SET _rowid_ = 2", "t"),
            (table(1, "x, y AS (twice(x))"), "UPDATE t SET x = 2", "t"),
            (table("'a'", "x COLLATE backwards UNIQUE"), "UPDATE t SET x = 'b'", "t"),
            (
                "CREATE TABLE t (x COLLATE backwards PRIMARY KEY) WITHOUT ROWID",
                "INSERT INTO t VALUES ('a')",
                "t",
            ),
            (f"CREATE TABLE {odd} ({odd})", f"INSERT INTO {odd} VALUES (1)", 'a "b".c; DROP'),
            ("CREATE TABLE sqlitex (x)", "INSERT INTO sqlitex VALUES (1)", "sqlitex"),
            ("PRAGMA encoding = 'UTF-16'; " + table("'é'"), "UPDATE t SET x = 'e'", "t"),
            (table(1), "CREATE INDEX i ON t (x)", "sqlite_master"),
            (table(1), "ALTER TABLE t RENAME x TO y", "sqlite_master"),
            (table(1), "PRAGMA user_version = 3", "(user_version)"),
            (FTS, "UPDATE f SET x = 'd' WHERE rowid = 2", "f"),
            (FTS, "UPDATE f SET rowid = 7 WHERE rowid = 2", "f"),
            (EXTERNAL.format(5), "INSERT INTO f (rowid, x) VALUES (1, 'a')", "f (index)"),
            (EXTERNAL.format(4), "INSERT INTO f (rowid, x) VALUES (1, 'a')", "f (index)"),
            (RTREE, "UPDATE r SET b = 2", "r"),
        ]:
            with self.subTest(setup=setup, change=change):
                self.assertEqual(list(map(str, self.state(setup, change).changes)), [changed])

    def test_other_bytes_with_the_same_content(self):
        for setup, change in [
            (table(1), "DELETE FROM t; INSERT INTO t (rowid, x) VALUES (9, 1)"),
            (table(1), "VACUUM; ANALYZE; PRAGMA journal_mode = WAL"),
            (
                table(1, "x INTEGER PRIMARY KEY AUTOINCREMENT"),
                "INSERT INTO t VALUES (5); DELETE FROM t WHERE x = 5",
            ),
            (FTS, "INSERT INTO f (f) VALUES ('optimize')"),
        ]:
            with self.subTest(change):
                self.assertEqual(self.state(setup, change).changes, {})

    def test_states_that_differ_have_different_keys(self):
        values = ["(1)", "(1), (1)", "(1), (1), (1)", "(1.0)", "('1')", "(-1)", "(-2)", "(1), (2)", "(3)"]
        keys = {self.state(table(0), f"INSERT INTO t VALUES {rows}").key for rows in values}
        self.assertEqual(len(keys), len(values))
        self.assertIn(self.state(table(0), "INSERT INTO t VALUES (2), (1)").key, keys)

    def test_a_second_database_counts(self):
        state = self.state(table(1), table(2), file="other")
        self.assertEqual(list(map(str, state.changes)), ["other:sqlite_master", "other:t"])

    def test_generated_columns_are_part_of_the_row(self):
        state = self.state(table(1, "x, y AS (x + 1)"), "UPDATE t SET x = 2")
        self.assertEqual(state.changes[T].added.rows, (row_of([2, 3]),))

    def test_only_new_damage_counts(self):
        violate = "PRAGMA ignore_check_constraints = ON; INSERT INTO t VALUES (0)"
        setup = f"CREATE TABLE t (x CHECK (x > 0)); {violate}"
        self.assertEqual(self.state(setup, "INSERT INTO t VALUES (1)").damage, ())
        self.assertIn("CHECK constraint failed", self.state(setup, violate).damage[0])

    def test_an_integrity_check_that_cannot_run_says_so(self):
        state = self.state(table("'a'", "x COLLATE backwards UNIQUE"), "INSERT INTO t VALUES ('b')")
        self.assertEqual(state.damage, ())
        self.assertIn("integrity_check could not run", state.notes[0])

    def test_which_defaults_are_the_clock(self):
        clocks = ["CURRENT_TIMESTAMP", "current_date", "(datetime('now'))", "(datetime())"]
        clocks += ["(strftime('%s', 'now'))", "(strftime('%s'))", "(date(CURRENT_TIMESTAMP))"]
        others = ["'now'", "'current_time'", "(date('2020-01-01'))", "0"]
        columns = ", ".join(f"c{n} DEFAULT {default}" for n, default in enumerate(clocks + others))
        state = self.state(f"CREATE TABLE t ({columns})", "INSERT INTO t DEFAULT VALUES")
        self.assertEqual(state.changes[T].table.clocked, tuple(range(len(clocks))))

    def test_a_change_too_large_to_list_masks_only_new_volatile_values_and_the_current_time(self):
        setup = (
            "CREATE TABLE t (n, token, at DEFAULT CURRENT_TIMESTAMP); WITH c(i) AS "
            "(SELECT 1 UNION ALL SELECT i + 1 FROM c LIMIT 1001) INSERT INTO t SELECT 0, i, 0 FROM c"
        )
        settings = [
            "token = random(), at = datetime('now')",
            "token = random(), at = datetime('now', '-1 second')",
        ]
        settings += ["at = datetime('now')", "token = random(), at = datetime('now', '+1 day')"]
        keys = [self.state(setup, f"UPDATE t SET n = 1, {s}", volatile=["t.token"]).key for s in settings]
        self.assertEqual([key == keys[0] for key in keys], [True, True, False, False])

    def test_it_agrees_with_a_plain_count_of_rows(self):
        generator = random.Random(7)
        values = ["NULL", "0", "1", "1.0", "'1'", "'a'", "'A'", "'a '", "''", "x''", "x'61'", "2.5"]
        shapes = ["(a, b)", "(a TEXT COLLATE NOCASE, b NUMERIC)", "(a REAL, b COLLATE RTRIM UNIQUE)"]
        shapes += ["(a, b, PRIMARY KEY (a)) WITHOUT ROWID", "(a COLLATE NOCASE PRIMARY KEY, b) WITHOUT ROWID"]
        writes = ["INSERT OR IGNORE INTO t VALUES ({}, {})"] * 3 + ["DELETE FROM t WHERE a IS {}", "VACUUM"]
        writes += ["UPDATE OR IGNORE t SET a = {} WHERE b IS {}", "UPDATE OR IGNORE t SET a = b, b = a"]

        def script(length):
            return ";".join(
                generator.choice(writes).format(*generator.choices(values, k=2)) for _ in range(length)
            )

        def counted(folder):
            return Counter(map(repr, rows(folder / "app.db", "SELECT * FROM t")))

        def spelled(listed):
            return Counter(repr(tuple(cell.value for cell in row)) for row in listed)

        for _ in range(300):
            setup, change = f"CREATE TABLE t {generator.choice(shapes)}; {script(12)}", script(3)
            found = self.state(setup, change).changes.get(T)
            before, after = counted(self.old), counted(self.new)
            listed = (found.removed.rows, found.added.rows) if found else ((), ())
            self.assertEqual(list(map(spelled, listed)), [before - after, after - before], (setup, change))
