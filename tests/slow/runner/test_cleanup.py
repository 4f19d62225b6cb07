"""A run that is killed leaves nothing behind, and one that runs out of space blames no code."""

import os
import shutil
import socket
import subprocess
import sys
import time
import unittest

from tests.support import ATOMIC, KIT, SCHEMA, ProjectTest, linux_only

SMALL_FOLDER = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
CAN_MOUNT = (
    shutil.which("unshare") and not subprocess.run([*SMALL_FOLDER, ":"], capture_output=True).returncode
)


class KillTest(ProjectTest):
    HANG = """
        import re, socket
        def hang():
            line = socket.create_connection(%r)
            re.match("(a*)*b", "a" * 32)  # for minutes, no other thread gets to run
    """

    def assert_ends_with_the_run(self, code):
        server = self.enter(socket.create_server(("127.0.0.1", 0)))
        server.settimeout(60)
        self.project(self.HANG % (server.getsockname(),) + f"    {code}", allow=["network", "subprocess"])
        command = [sys.executable, KIT / "run_cases.py", "--suite=suite.json", "--timeout=999"]
        with subprocess.Popen(command, cwd=self.folder, env=self.env) as run:
            line = self.enter(server.accept()[0])
            run.kill()
        line.settimeout(5)
        try:
            self.assertEqual(line.recv(1), b"")
        except ConnectionResetError:  # as Windows says it
            pass
        for _ in range(100):  # tearDown checks that the folder has gone
            time.sleep(0.05 * len(os.listdir(self.scratch)))

    def test_a_call_that_hangs(self):
        self.assert_ends_with_the_run("def act(db): hang()")

    def test_a_process_that_the_call_started(self):
        child = "[sys.executable, '-c', 'import app; app.hang()'], cwd=os.path.dirname(__file__)"
        self.assert_ends_with_the_run(f"def act(db): import subprocess; subprocess.run({child})")

    def test_an_import_that_hangs(self):
        self.assert_ends_with_the_run("hang()")


@linux_only
class SizeLimitTest(ProjectTest):
    def test_a_limit_on_file_size_that_only_the_call_meets(self):
        self.project("def act(db): save(db, bytes(2**23))")
        limited = ["sh", "-c", 'ulimit -f 4096; exec "$@"', "sh", sys.executable, KIT / "run_cases.py"]
        self.assert_refused(self.execute([*limited, "--suite=suite.json"]), "set TMPDIR")


@unittest.skipUnless(CAN_MOUNT, "needs a mount namespace, for a folder that is really full")
class FullFolderTest(ProjectTest):
    def run_in(self, options, script="run_cases.py", *arguments):
        mount = f'mount -t tmpfs -o {options} none "$TMPDIR" && "$@"; status=$?; ls "$TMPDIR"; exit $status'
        command = [
            *SMALL_FOLDER,
            mount,
            "sh",
            sys.executable,
            KIT / script,
            *(arguments or ["--suite=suite.json"]),
        ]
        return self.execute(command)

    def test_a_folder_that_is_read_only_or_full_from_the_start(self):
        self.project(ATOMIC)
        for options in ("ro", "size=4k", "size=40k", "size=200k", "nr_inodes=8"):
            with self.subTest(options):
                self.assert_refused(self.run_in(options), "temporary folder", "set TMPDIR")
        for options in ("ro", "size=40k", "size=200k"):
            experiment = ("--implementation=corrected", "--gate=effects")
            self.assert_refused(self.run_in(options, "run_cases.py", *experiment), "set TMPDIR")
            self.assert_refused(self.run_in(options, "reproduce.py", "--output-dir=out"), "set TMPDIR")
        self.assertEqual(self.run_in("size=2m").returncode, 0)

    def test_a_folder_that_the_setup_or_the_call_fills(self):
        swallowed = (
            "def act(db):\n try: open('big', 'wb').write(bytes(2**22))\n except OSError: return\n both(db)"
        )
        removed = "import tempfile\ndef act(db):\n with tempfile.TemporaryFile() as f: f.write(bytes(2**22))"
        for code, setup in [
            (ATOMIC, [*SCHEMA, "INSERT INTO orders VALUES (1, zeroblob(4000000))"]),
            ("def act(db): save(db, bytes(2**22))", SCHEMA),
            (swallowed, SCHEMA),
            (removed, SCHEMA),
        ]:
            with self.subTest(code):
                self.project(code, setup=setup)
                self.assert_refused(self.run_in("size=2m"), "temporary folder", "set TMPDIR")
