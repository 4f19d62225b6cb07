"""The guards, tried only on files and loopback servers that these tests make."""

import os
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

from support import SCHEMA, ProjectTest, linux_only


class GuardTest(ProjectTest):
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
        return {p.name: (p.read_bytes(), p.stat().st_mode) for p in self.real.iterdir()}

    def code(self, action):
        modules = ["multiprocessing", "pathlib", "shutil", "smtplib", "socket", "subprocess", "tempfile"]
        return f"""
            import {", ".join(["os", *(name for name in modules if name in action)])}
            REAL, ADDRESS = {str(self.real)!r}, {self.server.getsockname()!r}
            DB, NOTES = os.path.join(REAL, "real.db"), os.path.join(REAL, "notes")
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

    def test_a_database_outside_is_refused_whatever_is_allowed(self):
        actions = [
            "sqlite3.connect(DB).executescript(TAKE)",
            "sqlite3.Connection(pathlib.Path(REAL, 'new.db'))",
            "sqlite3.dbapi2.connect(os.fsencode(os.path.relpath(DB)))",
            "sqlite3.connect(pathlib.Path(DB).as_uri() + '?mode=rw', uri=True)",
            "os.symlink(DB, 'link'); sqlite3.connect('link')",
            "db.execute(f\"ATTACH '{DB}' AS real\")",
            "db.execute('ATTACH DATABASE ? AS real', (DB + '2',))",
            "db.execute(\"ATTACH ? || '/new.db' AS real\", (REAL,))",
            "db.set_authorizer(lambda *a: 0); db.execute('VACUUM INTO ?', (DB + '2',))",
        ]
        self.assert_all_refused(actions, "EFFECTGATE_DATABASE", allow=["files", "network", "subprocess"])

    def test_files_outside(self):
        actions = [
            "open(NOTES, 'w')",
            "pathlib.Path(REAL, 'new').touch()",
            "os.open(NOTES, os.O_RDWR)",
            "os.remove(NOTES)",
            "os.rename(NOTES, 'here')",
            "os.replace('app.db', DB)",
            "os.truncate(NOTES, 0)",
            "os.chmod(NOTES, 0)",
            "os.mkdir(REAL + '/new')",
            "os.link(NOTES, 'here')",
            "os.symlink(NOTES, 'here'); open('here', 'a')",
            "os.chdir(REAL); open('notes', 'w')",
            "shutil.rmtree(REAL)",
            "shutil.copy('app.db', DB)",
        ]
        self.assert_all_refused(actions, '"allow": ["files"]')

    def test_a_path_that_only_starts_like_the_folder_is_outside(self):
        self.assert_all_refused(["open(os.getcwd() + '2', 'w')"], '"allow": ["files"]')
        self.assert_all_refused(["sqlite3.connect(os.getcwd() + '2')"], "EFFECTGATE_DATABASE")

    @linux_only
    def test_signals(self):
        waiting = [sys.executable, "-S", "-c", "import sys; sys.stdin.read()"]
        with subprocess.Popen(waiting, stdin=subprocess.PIPE, start_new_session=True) as other:
            actions = [f"os.kill({other.pid}, 15)", f"os.killpg({other.pid}, 15)"]
            self.assert_all_refused(actions, f"signal process {other.pid}")
            self.assert_passes(self.code(f"os.kill({other.pid}, 0)"), "effects")
        self.assertEqual(other.returncode, 0)

    @linux_only
    def test_files_outside_by_way_of_a_folders_descriptor(self):
        base = "dir_fd=os.open(REAL, os.O_RDONLY)"
        actions = [f"os.remove('notes', {base})", f"os.open('notes', os.O_WRONLY | os.O_TRUNC, {base})"]
        self.assert_all_refused(actions, '"allow": ["files"]')

    def test_the_network(self):
        actions = [
            "socket.create_connection(ADDRESS)",
            "socket.socket().connect_ex(ADDRESS)",
            "smtplib.SMTP(*ADDRESS, local_hostname='test')",
            "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ADDRESS)",
        ]
        self.assert_all_refused(actions, '"allow": ["network"]')

    @linux_only
    def test_processes(self):
        actions = [
            "subprocess.run([sys.executable, '-c', ''])",
            "os.system('true')",
            "os.fork()",
            "multiprocessing.get_context('spawn').Process(target=int).start()",
        ]
        self.assert_all_refused(actions, '"allow": ["subprocess"]')

    def test_the_import_and_the_setup_are_guarded(self):
        self.project(self.code("open(NOTES, 'w')") + "    action()")
        self.assert_refused(self.run_cases(), "guard")
        self.project(self.code("open(NOTES, 'w')"), setup="app.py:action")
        self.assert_refused(self.run_cases(), "guard")
        attach = f"ATTACH '{self.real / 'real.db'}' AS real"
        self.project(self.code("pass"), setup=[attach, "DELETE FROM real.stock"])
        self.assert_refused(self.run_cases(), "guard")
        self.assertEqual(self.contents(), self.before)

    def test_what_is_harmless_is_let_through(self):
        actions = [
            "open(NOTES).read()",
            "open(os.devnull, 'w')",
            "open('log', 'w')",
            "os.makedirs(REAL, exist_ok=True)",
            "os.symlink(NOTES, 'link'); os.remove('link')",
            "os.symlink(REAL, 'folder')",
            "with_files = tempfile.mkdtemp(); open(with_files + '/x', 'w'); shutil.rmtree(with_files)",
            "tempfile.TemporaryFile()",
            "sqlite3.connect(':memory:').execute('ATTACH ? AS m', (':memory:',))",
            "sqlite3.connect(pathlib.Path(DB).as_uri() + '?mode=ro', uri=True).execute('SELECT 1')",
            "db.execute('VACUUM')",
            "db.execute('ATTACH ? AS other', ('other.db',))",
            "open('end', 'w')",
        ]
        self.project(self.code("; ".join(actions)) + "        assert os.path.exists('end')")
        self.assertEqual(self.report(0, gate="effects")["passed"], 1)
        self.assertEqual(self.contents(), self.before)

    def test_allow_lifts_a_guard(self):
        action = "socket.create_connection(ADDRESS); subprocess.run([sys.executable, '-V']); os.remove(NOTES)"
        self.assert_passes(self.code(action), "effects", allow=["files", "network", "subprocess"])
        self.server.accept()[0].close()
        self.assertEqual(os.listdir(self.real), ["real.db"])
