"""Other drivers, as their real packages. They have an environment of their own: see .ci/drivers."""

import importlib.util
import os
import socket
import threading
import unittest

from tests.guarded import GuardedTest
from tests.support import COUNTER, KIT, TORN, findings, rows, verdicts
from tests.watching import WatchTest, answers, can_watch

DRIVERS = """
    _dbm _gdbm apsw coverage cysqlite libsql MySQLdb peewee psycopg psycopg2 pysqlite3 sqlcipher3 sqlean
    sqlite_utils
"""
HAS_DRIVERS = all(map(importlib.util.find_spec, DRIVERS.split()))
needs_drivers = unittest.skipUnless(HAS_DRIVERS, "needs the packages that .ci/drivers installs")


@needs_drivers
class DriverTest(GuardedTest):
    python_flags = ()


class DropInTest(DriverTest):
    def through(self, driver):
        return {"connection": f"{driver}:connect"}

    def test_a_database_outside_is_refused(self):
        actions = [
            "sqlite_utils.Database(DB)['orders'].insert({'note': 'x'})",
            "peewee.SqliteDatabase(DB).execute_sql(TAKE)",
            "pysqlite3.connect(REAL + '/new.db')",
            "sqlcipher3.connect(DB).executescript(TAKE)",
            "sqlean.dbapi2.Connection(database=DB).executescript(TAKE)",
            "sqlean.connect(':memory:').execute('ATTACH ? AS real', [DB + '2'])",
        ]
        self.assert_all_refused(actions, "EFFECTGATE_DATABASE")

    def test_each_kind_of_fault_and_a_race_reach_it(self):
        for driver in ("pysqlite3", "sqlean", "sqlcipher3"):
            finding = self.assert_finds("torn", TORN, **self.through(driver))
            self.assertEqual(finding["faults"], ["error", "lock", "disk", "kill"])
            self.assertEqual(finding["committed_at"], "app.py:16")
            code = f"import {driver}\n" + COUNTER.replace("db):", f"path):\n    db = {driver}.connect(path)")
            self.assert_needs_the_lock(code, receives="path")

    def test_an_injected_error_has_the_drivers_own_class(self):
        code = """
            import sqlean
            def act(db):
                try:
                    both(db)
                except sqlean.OperationalError:
                    db.rollback()
        """
        self.project(code, **self.through("sqlean"), cases=[{"id": "one", "response": None}])
        self.assertEqual(verdicts(self.report(1, "--only", "one/error/2")), {"lost"})

    def test_its_with_block_does_not_roll_back_after_a_busy_commit_as_pythons_does(self):
        self.assert_finds("left-open", "def act(db): both(db)", **self.through("pysqlite3"))

    def test_a_blob_write_counts_as_a_statement(self):
        code = """
            def act(db):
                with db.open_blob("orders", "note", 1) as blob: blob.write(b"x")
                db.executescript(TAKE)
        """
        setup = ["CREATE TABLE stock AS SELECT 1 quantity; CREATE TABLE orders AS SELECT x'00' note"]
        self.assertIn(
            "orders", self.assert_finds("torn", code, setup=setup, **self.through("sqlean"))["kept"]
        )

    def test_it_may_take_the_place_of_sqlite3_before_or_after_the_worker_starts(self):
        swap = "import sys, pysqlite3\nsys.modules['sqlite3'] = pysqlite3\n"
        act = "import sqlite3\ndef act(path): db = sqlite3.connect(path); db.executescript(TAKE); both(db)"
        self.assert_finds("torn", swap + act, receives="path")
        self.env["PYTHONPATH"] = str(self.write("site/sitecustomize.py", swap).parent)
        self.assert_finds("torn", act, receives="path")

    def test_sqlite_utils_gets_the_verdicts_that_it_gets_on_sqlite3(self):
        code = """
            import sqlite_utils
            def act(path):
                db = sqlite_utils.Database(path)
                assert type(db.conn).__module__ == "pysqlite3.dbapi2"
                db["orders"].insert({"note": "x"})
                %s
        """
        self.assert_passes(code % "pass", receives="path")
        self.assert_finds("torn", code % "db['stock'].delete_where()", receives="path")


class UnwatchedTest(DriverTest):
    def test_a_database_outside_is_refused_unless_it_is_only_read(self):
        actions = [
            "apsw.Connection(DB).execute(TAKE)",
            "cysqlite.connect(DB).execute(TAKE)",
            "libsql.connect(database=DB).executescript(TAKE)",
            "apsw.Connection(filename=REAL + '/new.db')",
            "apsw.Connection('').execute(f\"ATTACH '{DB}' AS real; DELETE FROM real.stock\")",
            "apsw.Connection('app.db').execute('VACUUM INTO ?', [DB + '2'])",
        ]
        self.assert_all_refused(actions, "EFFECTGATE_DATABASE")
        self.assert_all_refused(["apsw.Connection('').execute('ATTACH ? AS r', [DB])"], "can't be told")
        reads = "apsw.Connection(DB, apsw.SQLITE_OPEN_READONLY).execute('SELECT * FROM stock').fetchall()"
        self.assert_all_let_through([reads, "apsw.Connection(':memory:').execute('VACUUM')"])

    def test_statements_that_cannot_be_seen_are_no_pass(self):
        writes = {
            "APSW": "apsw.Connection('app.db').execute(TAKE)",
            "cysqlite": "cysqlite.connect('app.db').execute(TAKE)",
            "libsql": "libsql.connect('app.db').executescript(TAKE)",
        }
        for driver, write in writes.items():
            code = f"import {driver.lower()}\ndef act(db): {write}; both(db)"
            self.assert_passes(
                code, "effects", cases=[{"id": "a", "state": {"stock": [["tea", 8]], "orders": [[1, "x"]]}}]
            )
            self.assert_doubts(f"through {driver}", code)
        self.assert_passes("import apsw\ndef act(db): apsw.Connection(':memory:'); both(db)")

    def test_a_transaction_that_is_left_open(self):
        code = (
            "import apsw\nown = apsw.Connection('app.db')\ndef act(): own.execute(f'{TAKE}; BEGIN; {NOTE}')"
        )
        self.project(code, receives="nothing")
        self.assertEqual([f["verdict"] for f in findings(self.report(1, gate="effects"))], ["left-open"])


class DbmTest(DriverTest):
    def test_it_may_write_only_inside_the_folder(self):
        actions = [
            "shelve.open(REAL + '/shelf')",
            "dbm.ndbm.open(REAL + '/new', 'c')",
            "dbm.gnu.open(NOTES, 'nf')",
        ]
        self.assert_all_refused(actions, '"allow": ["files"]')
        self.assert_all_let_through(["dbm.gnu.open(REAL + '/cache', 'c').close()"], allow=["files"])
        self.assert_all_let_through(["dbm.gnu.open(REAL + '/cache')", "dbm.ndbm.open('own', 'c').close()"])


class ServerTest(DriverTest):
    ARGUMENTS = "(host=ADDRESS[0], port=ADDRESS[1], password='hunter2')"
    DSN = "'host=%s port=%d password=hunter2' % ADDRESS"
    CONNECTS = (
        f"psycopg.connect{ARGUMENTS}",
        f"asyncio.run(psycopg.AsyncConnection.connect{ARGUMENTS})",
        f"psycopg.pq.PGconn.connect(({DSN}).encode())",
        f"psycopg2.connect{ARGUMENTS}",
        f"psycopg2.extensions.connection({DSN})",
        f"MySQLdb.connect{ARGUMENTS}",
        "MySQLdb._mysql.connect(host=ADDRESS[0], port=ADDRESS[1])",
    )

    def test_each_way_to_connect_is_refused_and_the_password_is_not_shown(self):
        self.assert_all_refused(self.CONNECTS, '"allow": ["network"]', "SQL")
        self.assertNotIn("hunter2", self.run_cases().stderr)
        self.env["PSYCOPG_IMPL"] = "python"
        self.assert_all_refused(self.CONNECTS[:3], "PostgreSQL")

    def test_each_reaches_the_server_once_that_is_allowed(self):
        def hang_up():
            with self.server.accept()[0] as client:
                client.shutdown(socket.SHUT_RDWR)
                reached.append(action)

        self.server.settimeout(60)
        self.env |= {"PGSSLMODE": "disable", "PGGSSENCMODE": "disable"}  # or libpq would try again
        reached = []
        for action in self.CONNECTS:
            server = threading.Thread(target=hang_up)
            server.start()
            self.assert_passes(self.code(action), "effects", allow=["network"])
            server.join()
        self.assertEqual(reached, list(self.CONNECTS))


class CoverageTest(DriverTest):
    def test_its_patches_do_not_break_a_run(self):
        self.project(TORN)
        self.write(".coveragerc", "[run]\npatch = subprocess, _exit, fork")
        done = self.python("-m", "coverage", "run", KIT / "run_cases.py", "--suite", "suite.json")
        self.assertEqual((done.returncode, done.stderr), (1, ""))
        self.assertEqual(len([name for name in os.listdir(self.folder) if name.startswith(".coverage.")]), 1)


@can_watch
@needs_drivers
class WatchedDriversTest(WatchTest):
    def test_a_copy_of_sqlite3_is_swept_on_a_connection_that_the_call_opens(self):
        code = "import pysqlite3\ndef act(): both(db := pysqlite3.connect('real.db')); both(db)"
        self.assertEqual(answers(self.watch_act(1, code, "act()")), {"act": "torn"})
        self.assertEqual(rows(self.folder / "real.db", "SELECT count(*) FROM orders"), [(2,)])

    def test_one_that_is_open_before_the_call_and_apsw_are_inconclusive(self):
        for words, connect in {
            "with a copy of sqlite3, a trial can't": "pysqlite3.connect",
            "through APSW": "apsw.Connection",
        }.items():
            with self.subTest(connect):
                script = f"import apsw, pysqlite3; db = {connect}('real.db'); db.execute(NOTE)"
                self.assert_cause(
                    "driver",
                    words,
                    "def act(db): db.execute(NOTE)",
                    f"{script}; act(db); db.execute('SAVEPOINT s'); db.execute('END')",
                )
                self.assertEqual(rows(self.folder / "real.db", "SELECT count(*) FROM orders"), [(2,)])

    def test_a_guarded_drivers_classes_behave_as_its_own(self):
        script = """
        import abc, inspect, psycopg, psycopg2, socket, psycopg2.extensions as ext
        class Own(psycopg.Connection): pass
        class OwnAsync(psycopg.AsyncConnection): pass
        assert Own.connect.__self__ is Own and OwnAsync.connect.__self__ is OwnAsync
        assert inspect.iscoroutinefunction(OwnAsync.connect)
        assert isinstance(psycopg.pq.PGconn.connect_start(b"host=" + os.getcwdb()), psycopg.pq.PGconn)
        server = socket.create_server(("127.0.0.1", 0))
        made = psycopg2.connect(host="127.0.0.1", port=server.getsockname()[1], async_=True)
        class Abstract(ext.connection, abc.ABC): pass
        assert isinstance(made, ext.connection) and not isinstance(made, Abstract)
        act(db)
        """
        self.watch_act(0, "def act(db): both(db)", script)

    def test_a_native_driver_is_guarded_in_a_trial_and_free_in_the_real_call(self):
        code = """
        import psycopg2
        def act(db):
            both(db)
            try: psycopg2.connect(host=os.getcwd())  # a folder with no server's socket in it
            except psycopg2.OperationalError: return True
        """
        self.assert_cause("driver", "through psycopg2", code, "assert act(db)")
