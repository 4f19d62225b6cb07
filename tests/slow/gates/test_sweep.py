"""The faults gate on many ways to write the same thing."""

import json
import sys
import unittest
from unittest import mock

from effectgate.model.faults import KINDS
from effectgate.worker.faults.injections import LACKING
from tests.support import ATOMIC, KIT, SCHEMA, TORN, ProjectTest, findings, linux_only

AUTOCOMMIT = {"isolation_level": None}
needs_312 = unittest.skipIf(sys.version_info < (3, 12), "autocommit came with Python 3.12")


class ReachTest(ProjectTest):
    """The same bug is found however the SQL is sent, and its fix passes."""

    def test_full_text_search(self):
        setup = [*SCHEMA, "CREATE VIRTUAL TABLE f USING fts5(note, content='orders')"]
        code = """
            def act(db):
                with db:
                    db.execute(NOTE)
                    %s
                    db.execute("INSERT INTO f (rowid, note) VALUES (1, 'x')")
                    db.execute(TAKE)
        """
        self.assert_passes(code % "pass", setup=setup)
        self.assertIn("f (index)", self.assert_finds("torn", code % "db.commit()", setup=setup)["missing"])

    def test_other_virtual_tables(self):
        setup = ["CREATE VIRTUAL TABLE f USING fts4(x)", "CREATE VIRTUAL TABLE r USING rtree(id, a, b)"]
        code = """
            def act(db):
                with db:
                    db.executemany("INSERT INTO f SELECT value FROM json_each(?)", [("[1]",), ("[2]",)])
                    %s
                    db.execute("INSERT INTO r VALUES (NULL, 0, 1)")
        """
        self.assert_passes(code % "pass", setup=setup)
        finding = self.assert_finds("torn", code % "db.commit()", setup=setup)
        self.assertEqual(finding["committed_at"], self.line_of("db.commit()"))

    def test_own_callbacks_and_classes_still_work(self):
        code = """
            class Cursor(sqlite3.Cursor): pass
            class Connection(sqlite3.Connection):
                def execute(self, sql):
                    while True:
                        try: return sqlite3.Connection.cursor(self, Cursor).execute(sql)
                        except sqlite3.OperationalError as error:
                            if "injected" not in str(error): raise
            def act(path):
                db, traced = sqlite3.connect(path, factory=Connection), []
                db.set_trace_callback(traced.append)
                db.set_authorizer(lambda action, *_: sqlite3.SQLITE_DENY * (action == sqlite3.SQLITE_DELETE))
                try: db.execute("DELETE FROM stock")
                except sqlite3.DatabaseError as error:
                    assert "not authorized" in str(error) or "lock" in str(error)
                %s
                assert type(db) is Connection and TAKE in traced
        """
        self.assert_passes(code % "both(db)", receives="path")
        self.assert_finds("torn", code % "both(db); both(db)", receives="path")

    def test_wal(self):
        wal = {"pragmas": {"journal_mode": "WAL", "busy_timeout": 60000}}
        self.assert_passes(ATOMIC, "races", connection=wal)
        self.assert_finds("torn", TORN, connection=wal)

    @needs_312
    def test_autocommit_false(self):
        code = "def connect(path): return sqlite3.connect(path, autocommit=False)\n"
        nothing_pending = [
            "db.execute('SAVEPOINT s'); db.execute(NOTE); db.execute('ROLLBACK TO s')",
            "db.execute('CREATE TABLE IF NOT EXISTS stock (x)')",
            "db.execute('DELETE FROM orders WHERE 0'); db.execute('SELECT * FROM json_each(1)').fetchall()",
        ]
        self.assert_passes(code + ATOMIC, connection="app.py:connect")
        for rest in nothing_pending:
            self.assert_passes(f"{code}{ATOMIC}; {rest}", "effects", connection="app.py:connect")
        self.assert_finds("torn", code + TORN, connection="app.py:connect")
        pending = "def act(db): db.execute(TAKE); db.execute(NOTE); db.commit()"
        self.assert_finds("left-open", code + pending, connection="app.py:connect")

    def test_two_files(self):
        code = """
            def create(path):
                for name in (path, "other.db"): sqlite3.connect(name).executescript("CREATE TABLE t (x)")
            def act(db):
                db.execute("ATTACH 'other.db' AS other")
                with db:
                    db.execute("INSERT INTO main.t VALUES (1)")
                    %s
                    db.execute("INSERT INTO other.t VALUES (1)")
        """
        self.assert_passes(code % "pass", setup="app.py:create")
        self.assertIn(
            "other.db:t", self.assert_finds("torn", code % "db.commit()", setup="app.py:create")["missing"]
        )

    @unittest.skipIf(sys.version_info < (3, 11), "blobopen came with Python 3.11")
    def test_a_blob_write_counts_as_a_statement(self):
        code = """
            def act(db):
                with db:
                    db.execute("INSERT INTO orders VALUES (1, zeroblob(2))")
                    %s
                    with db.blobopen("orders", "note", 1) as blob: blob.write(b"ab")
        """
        self.assert_passes(code % "pass")
        self.assert_finds("torn", code % "db.commit()")

    def test_sql_on_a_thread_is_blamed_on_the_line_that_waits(self):
        code = """
            import concurrent.futures
            def act(path):
                db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
                with concurrent.futures.ThreadPoolExecutor(1) as pool:
                    pool.submit(db.execute, TAKE).result()
                    pool.submit(db.execute, NOTE).result()
        """
        finding = self.assert_finds("torn", code, receives="path")
        self.assertEqual(finding["committed_at"], self.line_of("db.execute, TAKE"))


class NoFalseAlarmTest(ProjectTest):
    @needs_312
    def test_closing_or_dropping_a_connection_that_is_always_in_a_transaction(self):
        code = "def act(path):\n db = sqlite3.connect(path, autocommit=False)\n try: both(db)\n finally: %s"
        for ending in ("db.close()", "del db"):
            self.assert_passes(code % ending, "races", receives="path")

    @unittest.skipIf(sys.version_info < (3, 11), "deserialize came with Python 3.11")
    def test_a_copy_in_memory(self):
        self.assert_passes("def act(db): sqlite3.connect(':memory:').deserialize(db.serialize()); both(db)")

    def test_a_child_that_multiprocessing_spawns(self):
        code = """
            import multiprocessing
            def act(db):
                with multiprocessing.get_context("spawn").Pool(1) as pool: pool.apply(time.sleep, [0])
                both(db)
        """
        self.assert_passes(code, "effects", allow=["subprocess"])

    def test_retrying_for_ever_with_a_long_busy_timeout(self):
        code = """
            def act(path):
                while True:
                    db = sqlite3.connect(path, timeout=600)
                    try:
                        db.execute("PRAGMA busy_timeout = 600000")
                        return both(db)
                    except sqlite3.OperationalError:
                        pass
                    finally:
                        db.close()
        """
        self.assert_passes(code, "races", receives="path")

    def test_an_object_says_failure_with_an_attribute(self):
        code = """
            import uuid
            class Result:
                def __init__(self, ok): self.ok, self.token = ok, uuid.uuid4().hex
            def act(db):
                try: both(db)
                except sqlite3.Error: return Result(False)
                return Result(True)
        """
        self.assert_passes(code)
        self.assert_passes(code, success={"ok": True})
        self.assert_finds("lost", code.replace("Result(False)", "Result(True)"))


class StatementTest(ProjectTest):
    """Every statement is reached, and the right one is blamed."""

    def failed_statements(self, code, **suite):
        self.project(code, **suite)
        count = self.report(0, gate="effects")["cases"][0]["statements"]
        failed = []
        for number in range(1, count + 1):
            done = self.run_cases("--json", "--only", f"one/error/{number}")
            trace = json.loads(done.stdout)["cases"][0]["replay"]["trace"] if done.stdout else []
            failed += [(event["number"], event["sql"].strip()) for event in trace if "error" in event]
        return failed

    def test_rows_and_scripts_are_statements_but_triggers_and_fts_are_not(self):
        setup = [*SCHEMA, "CREATE TRIGGER g AFTER INSERT ON orders BEGIN UPDATE stock SET quantity = 0; END"]
        setup += ["CREATE VIRTUAL TABLE f USING fts5(x)"]
        code = """
            def connect(path):
                db = sqlite3.connect(path)
                db.execute("SELECT * FROM f")  # a first use reads its settings, in statements that do count
                return db
            def act(db):
                with db:
                    db.executemany("INSERT INTO orders (note) VALUES (?)", [(1,), (1,)])
                    db.execute("INSERT INTO f VALUES ('a b')")
                db.executescript("SELECT 1; SELECT 1")
        """
        insert = "INSERT INTO orders (note) VALUES (1)"
        expected = [(1, "BEGIN"), (2, insert), (3, insert), (4, "INSERT INTO f VALUES ('a b')")]
        expected += [(6, "SELECT 1;"), (7, "SELECT 1")]
        self.assertEqual(self.failed_statements(code, setup=setup, connection="app.py:connect"), expected)

    def test_an_injected_error_is_an_operational_error(self):
        code = """
            def act(db):
                try: db.execute(TAKE); db.commit()
                except sqlite3.OperationalError: db.rollback(); raise
        """
        self.assert_passes(code)

    def test_a_commit_that_fails_in_silence(self):
        code = 'def act(db): db.execute("INSERT INTO orders (note) VALUES (1), (2) RETURNING id")'
        self.assertEqual(self.assert_finds("lost", code, connection=AUTOCOMMIT)["faults"][0], "lock")

    def test_a_commit_to_an_ignored_table_is_not_blamed(self):
        code = """
            def act(db):
                db.execute("INSERT INTO log VALUES (1)")
                db.execute("DELETE FROM orders")
                db.execute(TAKE)
                db.execute(NOTE)
        """
        suite = {"setup": [*SCHEMA, "CREATE TABLE log (x)"], "ignore": ["log"], "connection": AUTOCOMMIT}
        self.assertEqual(self.assert_finds("torn", code, **suite)["committed_at"], self.line_of("(TAKE)"))


class KindsTest(ProjectTest):
    def test_each_kind_of_fault_alone_tears_the_readmes_example(self):
        shop = KIT / "examples" / "shop"
        arguments = ["--suite", shop / "suite.json", "--cases", "in-stock", "--json"]
        arguments += ["--implementation", shop / "shop.py:place_order_in_two_steps"]
        for kind in [kind for kind in KINDS if kind.name not in LACKING and not kind.key]:
            with self.subTest(kind.name), mock.patch("effectgate.suite.reader.KINDS", [kind]):
                (finding,) = findings(json.loads(self.command(*arguments).stdout))
                self.assertEqual((finding["verdict"], finding["faults"]), ("torn", [kind.column]))
                self.assertRegex(finding["trial"], f"^in-stock/{kind.name}(-held)?/")

    def run_with_a_new_kind(self, apply):
        """Added as docs/design.md says, and then left as the only one."""
        self.copy_tool()
        self.project(TORN)
        for name, code in {
            "model/faults.py": "KINDS = (Kind('new', 'own', can_be_held=True),)",
            "worker/faults/injections.py": f"class New(Disk):\n def apply(self): return {apply}\n"
            "INJECTIONS['new'] = New",
        }.items():
            with open(self.folder / "effectgate" / name, "a", encoding="utf-8") as file:
                file.write(code)
        return self.python("-m", "effectgate", "run", "--suite", "suite.json")

    @linux_only
    def test_a_new_kind_needs_only_its_class_and_its_row(self):
        text = self.run_with_a_new_kind("super().apply()").stdout
        self.assertRegex(text, r"(?s)^FAIL  one: torn.*\(own\).*--only one/new/\d.*#  own ")

    @linux_only
    def test_a_callback_that_crashes_is_no_pass(self):
        self.copy_tool()
        self.project(ATOMIC)
        self.edit("effectgate/worker/sql/tracer.py", "self.last_sql = sql", "self.last_sql = 1 / 0")
        self.assertIn(
            "effectgate itself", self.python("-m", "effectgate", "run", "--suite", "suite.json").stderr
        )

    @linux_only
    def test_a_kind_that_crashes_is_no_pass(self):
        done = self.run_with_a_new_kind("1 / 0")
        self.assertEqual(done.returncode, 2)
        self.assertIn("a fault in effectgate itself: ZeroDivisionError", done.stderr)


class PlatformTest(ProjectTest):
    def test_without_the_expiry_only_the_error_fault_is_missing(self):
        self.copy_tool()
        self.edit("effectgate/worker/sql/drivers.py", "seen.count(sqlite3.SQLITE_INSERT) == 3", "False")
        self.project("def act(db):\n for _ in 'ab':\n  with db: db.execute(TAKE)")
        report = json.loads(self.python("-m", "effectgate", "run", "--suite", "suite.json", "--json").stdout)
        self.assertIn("the error fault was not run", report["notes"][0])
        self.assertEqual(findings(report)[0]["committed_at"], self.line_of("with db: db.execute"))
        self.assertEqual([e["number"] for e in report["cases"][0]["trace"] if "commits" in e], [3, 6])

    def test_a_kill_that_leaves_a_hot_journal_is_rolled_back(self):
        code = """
            def act(db):
                with db:
                    db.execute("INSERT INTO orders (note) VALUES (zeroblob(1000000))")
                    assert os.path.getsize("app.db") > 500000  # uncommitted pages are in the file
                    db.execute(TAKE)
        """
        self.assert_passes(code, connection={"pragmas": {"cache_size": 1}})

    def test_threads_may_share_a_connection(self):
        code = """
            import concurrent.futures
            def act(path):
                db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
                with concurrent.futures.ThreadPoolExecutor(4) as pool:
                    list(pool.map(lambda n: db.execute(f"SELECT {n}, ?", (n,)).fetchall(), range(500)))
                db.execute(TAKE)
        """
        self.assertEqual(self.assert_passes(code, "effects", receives="path")["cases"][0]["statements"], 501)


class InconclusiveTest(ProjectTest):
    def test_work_that_the_tool_cannot_see(self):
        script = "import sqlite3; sqlite3.connect('app.db').executescript('DELETE FROM stock')"
        code = f"import subprocess\ndef act(path): subprocess.run([sys.executable, '-c', {script!r}])"
        suite = {"receives": "path", "allow": ["subprocess"]}
        self.assert_doubts("ran no statement", code, **suite)
        self.assert_doubts(
            "changed by no statement", code + "; sqlite3.connect(path).execute('SELECT 1')", **suite
        )

    def test_another_path(self):
        code = f"""
            def act(db):
                os.mkdir(os.path.join({str(self.root)!r}, os.urandom(8).hex()))
                if len(os.listdir({str(self.root)!r})) <= 4:
                    db.execute("SELECT 1")
                both(db)
        """
        self.assert_doubts("another path", code, "--jobs", "1", allow=["files"])

    def test_a_sweep_that_is_too_large_is_refused(self):
        code = "def act(db):\n with db: [db.execute(NOTE) for _ in range(10000)]"
        self.project(code)
        self.assert_refused(self.run_cases(), "limit is 100,000", "runs 10,002 statements")


class JobsTest(ProjectTest):
    def test_results_do_not_depend_on_jobs(self):
        self.project(TORN, cases=[{"id": "a"}, {"id": "b"}])
        self.assertEqual(self.report(1, "--jobs", "1"), self.report(1, "--jobs", "5"))
