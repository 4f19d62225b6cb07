"""What takes seconds of waiting: for a timeout, a new worker, or the clock."""

import os
import subprocess
import sys

from support import ATOMIC, KIT, ProjectTest, linux_only


class WaitTest(ProjectTest):
    def test_a_hang_after_a_fault(self):
        code = "def act(db):\n try: both(db)\n except sqlite3.Error: time.sleep(600), time.sleep(600)"
        self.assert_doubts("timed out", code, "--timeout", "1")

    def test_a_process_that_dies_after_a_fault(self):
        self.assert_doubts("status 9", "def act(db):\n try: both(db)\n except sqlite3.Error: os._exit(9)")

    def test_touching_a_time_that_the_setup_just_wrote_is_a_change(self):
        setup = ["CREATE TABLE seen (at DEFAULT CURRENT_TIMESTAMP)", "INSERT INTO seen DEFAULT VALUES"]
        code = "def act(db): db.executescript('UPDATE seen SET at = CURRENT_TIMESTAMP')"
        self.assertEqual(self.assert_passes(code, setup=setup)["masked"], ["seen.at"])

    @linux_only
    def test_colour_and_progress_only_on_a_terminal(self):
        def on_a_terminal(**environment):
            ours, theirs = os.openpty()
            command = [sys.executable, KIT / "run_cases.py", "--suite", "suite.json", "--gate=effects"]
            env = self.env | {"TERM": "xterm", "NO_COLOR": ""} | environment
            subprocess.run(command, cwd=self.folder, env=env, stdout=theirs, stderr=theirs)
            os.close(theirs)
            with open(ours, "rb", buffering=0) as screen:
                return screen.read(9999).decode()

        self.project("def act(db): time.sleep(1); both(db)")
        self.assertRegex(on_a_terminal(), r"(?s)now one/clean.*\x1b\[32mpass")
        self.project(ATOMIC)
        self.assertEqual(self.run_cases("--gate=effects").stdout[:9], "pass  one")
        self.assertEqual(on_a_terminal(NO_COLOR="1")[:9], "pass  one")
