"""The faults gate on many ways to write the same thing."""

import sys
import unittest

from support import ATOMIC, SCHEMA, TORN, ProjectTest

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


class JobsTest(ProjectTest):
    def test_results_do_not_depend_on_jobs(self):
        self.project(TORN, cases=[{"id": "a"}, {"id": "b"}])
        self.assertEqual(self.report(1, "--jobs", "1"), self.report(1, "--jobs", "5"))
