"""Files and a loopback server that stand for the user's own, for the tests of the guards."""

import socket
import sqlite3
import subprocess
import sys
import unittest
from contextlib import closing

from tests.support import KIT, SCHEMA, ProjectTest

MODULES = """
    asyncio ctypes.util multiprocessing pathlib platform shelve shutil smtplib socket subprocess tempfile uuid
    apsw cysqlite dbm.gnu dbm.ndbm libsql MySQLdb peewee psycopg psycopg2 pysqlite3 sqlcipher3 sqlean
    sqlite_utils aiosmtplib asyncpg duckdb lxml.etree uvloop syslog
"""
LAYERS = [sys.executable, "-S", str(KIT / "tests" / "layers.py")]
HAS_BOTH_LAYERS = subprocess.run(LAYERS, capture_output=True).stdout.split() == [b"seccomp", b"landlock"]
LIBC = "import ctypes, struct; libc, b = ctypes.CDLL(None), os.fsencode"
needs_the_kernel = unittest.skipUnless(HAS_BOTH_LAYERS, "needs a Linux with seccomp and Landlock")


class GuardedTest(ProjectTest):
    without = ""  # the kernel's layers that the workers must do without

    def worker_command(self, module):
        return [*[*LAYERS, self.without] * bool(self.without), *super().worker_command(module)]

    def setUp(self):
        super().setUp()
        self.real = self.root / "real"
        self.real.mkdir()
        (self.real / "notes").write_text("mine")
        with closing(sqlite3.connect(self.real / "real.db")) as db:
            db.executescript(";".join(SCHEMA))
        self.server = self.enter(socket.create_server(("127.0.0.1", 0)))
        self.server.setblocking(False)
        self.before = self.contents()

    def contents(self):
        return {p.name: (p.is_file() and p.read_bytes(), p.stat().st_mode) for p in self.real.iterdir()}

    def code(self, action):
        return f"""
            import {", ".join(["os", *(name for name in MODULES.split() if f"{name}." in action)])}
            REAL, ADDRESS = {str(self.real)!r}, {self.server.getsockname()!r}
            DB, NOTES = os.path.join(REAL, "real.db"), os.path.join(REAL, "notes")
            {LIBC * ("libc." in action)}
            def action(db=None):
                try:
                    {action}
                except BaseException:
                    pass
            def act(db):
                action(db)
                both(db)
        """

    def assert_all_refused(self, actions, *words, **suite):
        for action in actions:
            with self.subTest(action):
                self.project(self.code(action), **suite)
                self.assert_refused(self.run_cases("--gate=effects"), "guard: app.py:", *words)
                self.assertEqual(self.contents(), self.before)
                self.assertRaises(BlockingIOError, self.server.accept)

    def assert_all_let_through(self, actions, **suite):
        reaches_the_end = "; ".join([*actions, "open('end', 'w')"])
        self.assert_passes(
            self.code(reaches_the_end) + "        assert os.path.exists('end')", "effects", **suite
        )
