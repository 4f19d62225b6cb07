"""The guards hold for C code. Here that is the C library; the slow tests try others, and each layer."""

import os
import socket
import sqlite3
from contextlib import closing

from tests.guarded import GuardedTest, needs_the_kernel
from tests.support import ATOMIC, linux_only

TO_THE_SERVER = "struct.pack('=H', 2) + struct.pack('!H4B8x', %s, 127, 0, 0, 1), 16"
CONNECT = f"libc.connect(libc.socket(2, 1, 0), {TO_THE_SERVER % 'ADDRESS[1]'})"
EMPTY_THE_NOTES = "libc.open(b(NOTES), os.O_WRONLY | os.O_TRUNC)"


@needs_the_kernel
class KernelTest(GuardedTest):
    def test_a_real_file_is_named_though_the_error_is_swallowed(self):
        actions = [EMPTY_THE_NOTES, "os.symlink(NOTES, 'link'); libc.truncate(b'link', 0)"]
        self.assert_all_refused(actions, f"folder: {self.real / 'notes'}.", '"allow": ["files"]')

    def test_a_server_is_named(self):
        self.assert_all_refused([CONNECT], f"send to {self.server.getsockname()}", '"allow": ["network"]')

    def test_a_datagram_on_a_connected_socket_gets_no_further_and_is_reported(self):
        server = self.enter(socket.socket(type=socket.SOCK_DGRAM))
        server.bind(("127.0.0.1", 0))
        server.setblocking(False)
        connect = f"libc.connect(own := libc.socket(2, 2, 0), {TO_THE_SERVER % server.getsockname()[1]})"
        self.assert_all_let_through([f"assert {connect} == 0"])
        self.project(self.code(f"{connect}; os.write(own, b'x'); os.close(own)"))
        self.assert_refused(self.run_cases("--gate=effects"), f"send to {server.getsockname()}")
        self.assertRaises(BlockingIOError, server.recv, 1)

    def test_what_is_harmless_is_let_through(self):
        actions = [
            "assert libc.open(b'own', os.O_WRONLY | os.O_CREAT, 0o600) > 0",
            "assert libc.rename(b'own', b(tempfile.gettempdir()) + b'/own') == 0",
            "assert libc.open(b'/dev/null', os.O_RDWR) > 0 and libc.open(b'/dev/stderr', os.O_WRONLY) > 0",
            "assert libc.tmpfile(); uuid.uuid1(); syslog.syslog(syslog.LOG_DEBUG, 'a test of effectgate')",
            "import pwd; pwd.getpwall(); assert socket.getaddrinfo('localhost', 80)",
            "assert multiprocessing.get_context('fork').Lock().acquire()",
            "db.executescript('PRAGMA temp.cache_size = 1; CREATE TEMP TABLE t AS SELECT zeroblob(999999)')",
            "db.execute('ATTACH ? AS old', [pathlib.Path(DB).as_uri() + '?immutable=1'])",
        ]
        self.assert_all_let_through(actions, connection="app.py:connect")

    def code(self, action):
        return "\n            def connect(path): return sqlite3.connect(path, uri=True)" + super().code(
            action
        )

    def test_a_real_wal_database_is_read_and_gets_no_new_files(self):
        read = (
            "sqlite3.connect(pathlib.Path(DB).as_uri() + '?mode=ro', uri=True).execute('SELECT * FROM stock')"
        )
        with closing(sqlite3.connect(self.real / "real.db", isolation_level=None)) as writer:
            writer.executescript("PRAGMA journal_mode = WAL; UPDATE stock SET quantity = 3")
            self.assert_all_let_through([f"assert {read}.fetchall() == [('tea', 3)]"])
        self.assert_all_let_through([f"assert {read}.fetchall() == [('tea', 3)]"])
        self.assertEqual(sorted(os.listdir(self.real)), ["notes", "real.db"])

    def test_bytecode_is_still_written(self):
        self.project(ATOMIC)
        self.report(0, gate="effects")
        self.assertEqual([path.suffix for path in (self.folder / "__pycache__").iterdir()], [".pyc"])

    def test_allow_lifts_one_guard_and_a_subprocess_lifts_both_with_a_note(self):
        self.assert_all_refused([EMPTY_THE_NOTES], "notes", allow=["network"])
        self.assert_all_refused([CONNECT], "127.0.0.1", allow=["files"])
        self.assertEqual(self.assert_passes(self.code(CONNECT), "effects", allow=["network"])["notes"], [])
        self.server.accept()[0].close()
        (note,) = self.assert_passes(self.code(CONNECT), "effects", allow=["subprocess"])["notes"]
        self.assertIn('C code is not guarded, since "allow": ["subprocess"]', note)


@linux_only
class DiskFaultTest(GuardedTest):
    def test_it_empties_no_file_between_statements_or_in_a_generator(self):
        code = f"""
            def rewrite():
                with open({str(self.real / "notes")!r}, "w") as file: file.write("mine")
                return ["x"]
            def act(db):
                with db:
                    db.execute("SELECT * FROM stock").fetchall(), rewrite()
                    db.executemany("INSERT INTO orders (note) VALUES (?)", (rewrite() for _ in range(2)))
        """
        self.project(code, allow=["files"])
        for trial in ("one/disk/1", "one/disk-held/1"):
            reply = self.report(0, "--only", trial)["cases"][0]["replay"]["reply"]
            self.assertEqual(reply.get("message"), "disk I/O error" if "held" in trial else None)
            self.assertEqual(self.contents(), self.before)

    def test_it_reaches_a_commit_that_comes_with_the_last_row(self):
        code = "def act(db): db.isolation_level = None; return db.execute(NOTE + ' RETURNING id').fetchall()"
        self.project(code, setup=["PRAGMA journal_mode = WAL; CREATE TABLE orders (id, note)"])
        reply = self.report(0, "--only", "one/disk/1")["cases"][0]["replay"]["reply"]
        self.assertEqual(reply.get("message"), "disk I/O error")
