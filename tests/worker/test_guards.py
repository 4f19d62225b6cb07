"""The guards, tried only on files and loopback servers that these tests make."""

import os
import subprocess
import sys

from tests.guarded import GuardedTest
from tests.support import linux_only


class GuardTest(GuardedTest):
    def test_a_database_outside_is_refused_whatever_is_allowed(self):
        actions = [
            "sqlite3.connect(DB).executescript(TAKE)",
            "sqlite3.Connection(pathlib.Path(REAL, 'new.db'))",
            "sqlite3.dbapi2.connect(os.fsencode(os.path.relpath(DB)))",
            "sqlite3.connect(pathlib.Path(DB).as_uri() + '?mode=rw', uri=True)",
            "sqlite3.connect(pathlib.Path(DB).as_uri() + '?immutable=false', uri=True)",
            "sqlite3.connect(pathlib.Path(DB).as_uri() + '?immutable=0&immutable=1', uri=True)",
            "sqlite3.connect(pathlib.Path(DB).as_uri() + '2?immutable=1', uri=True)",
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
            "shelve.open(REAL + '/shelf')",
            "os.chdir(REAL); open('notes', 'w')",
            "shutil.rmtree(REAL)",
            "shutil.copy('app.db', DB)",
        ]
        self.assert_all_refused(actions, '"allow": ["files"]')

    @linux_only
    def test_links_fifos_and_unix_sockets(self):
        actions = [
            "os.symlink(NOTES, 'here'); open('here', 'a')",
            "os.mkfifo(REAL + '/fifo')",
            "os.mknod(path='node', dir_fd=os.open(REAL, os.O_RDONLY))",
            "socket.socket(socket.AF_UNIX).bind(REAL + '/socket')",
        ]
        self.assert_all_refused(actions, '"allow": ["files"]')
        self.assert_all_refused(["os.symlink(DB, 'link'); sqlite3.connect('link')"], "EFFECTGATE_DATABASE")
        harmless = [
            "os.symlink(NOTES, 'link'); os.remove('link')",
            "os.symlink(REAL, 'folder')",
            "os.mkfifo('fifo'); socket.socket(socket.AF_UNIX).bind('socket')",
            "os.chdir(REAL); socket.socket(socket.AF_UNIX).bind(''); os.chdir(tempfile.gettempdir())",
        ]
        self.assert_all_let_through(harmless)
        self.assertEqual(self.contents(), self.before)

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
            "asyncio.run(asyncio.open_connection(*ADDRESS))",
            "loop = asyncio.new_event_loop(); "
            "loop.run_until_complete(loop.create_datagram_endpoint(asyncio.Protocol, remote_addr=ADDRESS))",
        ]
        self.assert_all_refused(actions, '"allow": ["network"]')

    def test_processes(self):
        actions = [
            "subprocess.run([sys.executable, '-c', ''])",
            "os.system('exit')",
            "multiprocessing.get_context('spawn').Process(target=int).start()",
            *["os.fork()"] * hasattr(os, "fork"),
        ]
        self.assert_all_refused(actions, '"allow": ["subprocess"]')

    def test_a_function_of_the_users_is_not_taken_for_the_standard_librarys(self):
        self.write("uuid.py", "import os\ndef socketpair(): os.system('exit')")
        self.project("import uuid\ndef act(db): uuid.socketpair()")
        self.assert_refused(self.run_cases(), "guard: uuid.py:2")

    def test_a_message_claims_only_what_was_stopped_and_shows_no_arguments(self):
        self.project(self.code("os.remove(NOTES); os.system('exit --password=x')"), allow=["files"])
        self.assertEqual(
            self.run_cases("--gate=effects").stderr,
            f"error: guard: {self.line_of('password')} tried to start a process: exit. That was stopped; "
            'name the function that does it under "outside", stub it, '
            'or add "allow": ["subprocess"] to the suite if it may happen in every trial\n',
        )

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
            "open('locked', 'w').close(); os.chmod('locked', 0o400)",
            "platform.platform(); platform.processor(); platform.architecture()",
            "ctypes.util.find_library('c')",
            "asyncio.run(asyncio.sleep(0)); socket.create_server(('127.0.0.1', 0))",
            "with_files = tempfile.mkdtemp(); open(with_files + '/x', 'w'); shutil.rmtree(with_files)",
            "tempfile.TemporaryFile()",
            "sqlite3.connect(':memory:').execute('ATTACH ? AS m', (':memory:',))",
            "sqlite3.connect(pathlib.Path(DB).as_uri() + '?mode=ro', uri=True).execute('SELECT 1')",
            "sqlite3.connect(pathlib.Path(DB).as_uri() + '?immutable=True', uri=True).execute('SELECT 1')",
            "db.execute('VACUUM')",
            "db.execute('ATTACH ? AS other', ('other.db',))",
        ]
        self.assert_all_let_through(actions, cases=[{"id": "one"}, {"id": "in a refilled folder"}])
        self.assertEqual(self.contents(), self.before)

    def test_allow_lifts_a_guard(self):
        actions = ["socket.create_connection(ADDRESS)", "subprocess.run([sys.executable, '-V'])"]
        actions += ["os.remove(NOTES)", "shelve.open(REAL + '/../shelf').close()"]
        self.assert_all_let_through(actions, allow=["files", "network", "subprocess"])
        self.server.accept()[0].close()
        self.assertEqual(os.listdir(self.real), ["real.db"])
