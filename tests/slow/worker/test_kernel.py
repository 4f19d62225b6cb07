"""Each system call, each layer by itself, and real C libraries. .ci/drivers runs it as two users."""

import importlib.util
import os
import socket
import subprocess
import sys
import tempfile
import unittest

from effectgate.worker.guards.system_calls import LINUX
from tests.guarded import LAYERS, GuardedTest, needs_the_kernel
from tests.support import ATOMIC, doubts
from tests.watching import SCRIPT, WatchTest, can_watch
from tests.worker.test_kernel import CONNECT, EMPTY_THE_NOTES, TO_THE_SERVER

HAS_C_LIBRARIES = all(map(importlib.util.find_spec, "aiosmtplib asyncpg duckdb lxml uvloop".split()))
needs_c_libraries = unittest.skipUnless(HAS_C_LIBRARIES, "needs the packages that .ci/drivers installs")
WRITERS = (
    "lxml.etree.ElementTree(lxml.etree.XML('<feed/>')).write(NOTES)",
    "duckdb.connect(REAL + '/new.duckdb').execute('CREATE TABLE t (x int)')",
)
CLIENTS = (
    "uvloop.run(asyncpg.connect(host=ADDRESS[0], port=ADDRESS[1], user='a', ssl=False, timeout=0.3))",
    "mail = aiosmtplib.SMTP(hostname=ADDRESS[0], port=ADDRESS[1], local_hostname='a', timeout=0.3); "
    "uvloop.run(mail.connect())",
)


@needs_the_kernel
class SystemCallsTest(GuardedTest):
    without = "landlock"  # so that a row which is missing from the table does harm

    def test_each_way_to_change_a_file(self):
        calls = r"""
            creat(notes, 0); open(new, os.O_CREAT, 0); openat(real, b'notes', os.O_RDWR); truncate(notes, 0);
            rename(notes, b'own'); rename(b'app.db', notes); renameat(real, b'notes', HERE, b'own');
            renameat2(HERE, b'app.db', real, b'notes', 2); mkdir(new, 0); mkdirat(real, b'new', 0);
            rmdir(b(REAL)); unlink(notes); unlinkat(real, b'notes', 0); link(notes, b'own');
            linkat(HERE, b'app.db', real, b'new', 0); symlink(b'x', new); symlinkat(b'x', real, b'new');
            mkfifo(new, 0); chmod(notes, 0); fchmod(opened, 0); fchmodat(real, b'notes', 0, 0);
            chown(notes, -1, -1); lchown(notes, -1, -1); fchown(opened, -1, -1);
            fchownat(real, b'notes', -1, -1, 0); utime(notes, None); futimens(opened, None);
            utimensat(real, b'notes', None, 0); setxattr(notes, b'user.x', b'', 0, 0);
            lsetxattr(notes, b'user.x', b'', 0, 0); fsetxattr(opened, b'user.x', b'', 0, 0);
            removexattr(notes, b'user.x'); lremovexattr(notes, b'user.x'); fremovexattr(opened, b'user.x');
            open(b'/proc/self/fd/%d' % opened, os.O_WRONLY); open(b'../../../../real/notes', os.O_WRONLY);
            bind(libc.socket(1, 1, 0), (b'\1\0' + new).ljust(110, b'\0'), 110)
        """
        names = "notes, new, HERE = b(NOTES), b(REAL + '/new'), -100"
        names += "; real, opened = os.open(REAL, 0), os.open(NOTES, 0)"
        actions = [f"{names}; libc.{call.strip()}" for call in calls.split(";")]
        self.assert_all_refused(actions, str(self.real))

    def test_each_way_to_reach_a_server(self):
        address = TO_THE_SERVER % "ADDRESS[1]"
        header = f"to = ctypes.create_string_buffer({address})"
        header += "; header = struct.pack('PI52x', ctypes.addressof(to), 16)"
        actions = [
            f"libc.sendto(libc.socket(2, 2, 0), b'x', 1, 0, {address})",
            f"{header}; libc.sendmsg(libc.socket(2, 2, 0), header, 0)",
            f"{header}; libc.sendmmsg(libc.socket(2, 2, 0), header, 1, 0)",
        ]
        self.assert_all_refused(actions, f"send to {self.server.getsockname()}")
        local = "libc.connect(libc.socket(1, 1, 0), (name := b'\\1\\0' + b(%r)), len(name))"
        self.assert_all_let_through([local % f"{self.root}/socket"])
        self.enter(socket.socket(socket.AF_UNIX)).bind(f"{self.root}/socket")
        self.assert_all_refused([local % f"{self.root}/socket"], f"send to {self.root}/socket")
        self.assert_all_refused([local % f"\0{self.real}"], f"send to @{self.real}")

    def test_a_signal_to_another_process(self):
        waiting = [sys.executable, "-S", "-c", "import sys; sys.stdin.read()"]
        with subprocess.Popen(waiting, stdin=subprocess.PIPE) as other:
            self.assert_all_refused([f"libc.kill({other.pid}, 15)"], f"signal process {other.pid}")
            self.assert_all_let_through([f"assert libc.kill({other.pid}, 0) == 0"])
        self.assertEqual(other.returncode, 0)

    def test_calls_that_cannot_be_read_are_absent(self):
        self.assert_all_let_through(["assert libc.syscall(425, 1, bytes(120)) == -1"])

    def test_a_thread_a_child_and_a_call_that_ignores_signals_cannot_hide_it(self):
        for action in (
            f"import threading; (t := threading.Thread(target=lambda: {EMPTY_THE_NOTES})).start(); t.join()",
            "libc.system(b'echo > ' + b(NOTES))",
            f"import signal; signal.pthread_sigmask(0, signal.valid_signals()); {EMPTY_THE_NOTES}",
        ):
            with self.subTest(action):
                self.project(self.code(action))
                self.assert_refused(self.run_cases("--gate=effects"), "guard: ", str(self.real / "notes"))
                self.assertEqual(self.contents(), self.before)

    def test_the_import_and_a_handler_that_only_a_fault_reaches(self):
        self.project(self.code(EMPTY_THE_NOTES) + "    action()")
        self.assert_refused(self.run_cases(), "guard: app.py:")
        handler = """
            def act(db):
                try: both(db)
                except sqlite3.Error: action(); raise
        """
        self.project(self.code(EMPTY_THE_NOTES) + handler)
        self.report(0, gate="effects")
        self.assert_refused(self.run_cases(), "guard: app.py:")
        self.assertEqual(self.contents(), self.before)

    def test_a_new_file_in_shared_memory_goes_with_the_worker_and_an_old_one_is_guarded(self):
        self.without = ""
        with tempfile.NamedTemporaryFile(dir="/dev/shm") as old:
            self.assert_all_refused([f"libc.open(b({old.name!r}), os.O_RDWR)"], old.name)
        self.assert_all_let_through([f"assert libc.open(b({old.name!r}), os.O_RDWR | os.O_CREAT, 0o600) > 0"])
        self.assertFalse(os.path.exists(old.name))

    def test_bytecode_under_a_prefix(self):
        self.without, self.env["PYTHONPYCACHEPREFIX"] = "", str(self.root / "cache")
        self.assert_passes(ATOMIC, "effects")
        self.assertEqual(len(list(self.root.glob("cache/**/project/app.*.pyc"))), 1)


@needs_the_kernel
class LayersTest(GuardedTest):
    temporary = None  # Landlock leaves /dev/shm open

    def note_without(self, layers, action):
        self.without = layers
        cases = [{"id": "one"}, {"id": "two"}]
        return self.assert_passes(self.code(action), cases=cases)["notes"]

    def test_landlock_alone_keeps_the_file_and_the_report_says_what_it_cannot_tell(self):
        (note,) = self.note_without("seccomp", f"{EMPTY_THE_NOTES}; libc.unlink(b(NOTES))")
        self.assertIn("C code is only partly guarded", note)
        self.assertEqual(self.contents(), self.before)

    @unittest.skipIf(LINUX < (6, 7), "Landlock knows TCP from Linux 6.7")
    def test_landlock_alone_stops_a_tcp_connection(self):
        self.note_without("seccomp", CONNECT)
        self.assertRaises(BlockingIOError, self.server.accept)

    def test_seccomp_alone_needs_no_note(self):
        self.assertEqual(self.note_without("landlock", "pass"), [])

    def test_with_neither_the_report_says_so_once_and_python_is_still_guarded(self):
        (note,) = self.note_without("seccomp,landlock", "pass")
        self.assertIn("C code is not guarded here", note)
        self.assert_all_refused(["open(NOTES, 'w')"], "notes")


@needs_the_kernel
@needs_c_libraries
class LibrariesTest(GuardedTest):
    python_flags, temporary = (), None

    def test_each_is_stopped_and_named_with_or_without_landlock(self):
        for self.without in ("", "landlock"):
            self.assert_all_refused(WRITERS, str(self.real))
            self.assert_all_refused(CLIENTS, str(self.server.getsockname()))

    def test_landlock_alone_stops_each_and_an_error_that_gets_out_is_a_guards(self):
        self.without = "seccomp"
        for action in WRITERS:
            self.assert_passes(self.code(action), "effects")
        self.project(f"import lxml.etree\nNOTES = {str(self.real / 'notes')!r}\ndef act(db): {WRITERS[0]}")
        self.assert_refused(self.run_cases(), "guard: app.py:", "Landlock forbids")
        self.assertEqual(self.contents(), self.before)

    def test_with_neither_layer_the_disk_fault_empties_no_file(self):
        self.without = "seccomp,landlock"
        self.project(self.code(WRITERS[0]).replace("action(db)\n", "db.execute('SELECT 1'); action(db)\n"))
        self.report(0, "--only", "one/disk-held/1")
        self.assertEqual((self.real / "notes").read_text(), "<feed/>")

    def test_each_works_inside_the_folder(self):
        actions = [action.replace("NOTES", "'feed.xml'").replace("REAL", "'.'") for action in WRITERS]
        self.assert_all_let_through([*actions, "uvloop.run(asyncio.sleep(0))"])


@can_watch
@needs_the_kernel
class WatchedTest(WatchTest, GuardedTest):
    temporary = None

    def watch_action(self, status, action, without=""):
        self.app(self.code(action), "act(db)")
        command = [*[*LAYERS, without] * bool(without), *SCRIPT]
        return self.watch(status, "--function", "app:act", command=command)

    def assert_reached_once(self, action, without=""):
        report = self.watch_action(3, action, without)
        guard = r"^guard: app.py:\d+ tried to connect .*127.0.0.1.*mock that"
        self.assertRegex(doubts(report), "server, through asyncpg" if "asyncpg" in action else guard)
        self.server.accept()[0].close()
        self.assertRaises(BlockingIOError, self.server.accept)

    def test_a_server_hears_only_the_real_call(self):
        self.assert_reached_once(CONNECT)
        self.assert_reached_once(CONNECT, "landlock")

    @needs_c_libraries
    def test_also_through_uvloop(self):
        for action in CLIENTS:
            self.assert_reached_once(action)

    def test_a_file_sees_only_the_real_call_under_either_layer(self):
        append = "libc.write(libc.open(b(NOTES), os.O_WRONLY | os.O_APPEND), b'!', 1)"
        self.assertIn(str(self.real / "notes"), doubts(self.watch_action(3, append)))
        self.assertIn("only partly guarded", self.watch_action(0, append, "seccomp")["notes"][0])
        self.assertEqual((self.real / "notes").read_text(), "mine!!")

    def test_sqlites_temporary_files_follow_the_trial(self):
        spill = "PRAGMA temp.cache_size = 1; CREATE TEMP TABLE t AS SELECT zeroblob(999999); DROP TABLE t"
        self.watch_action(0, f"sqlite3.connect(':memory:').executescript({spill!r})")
