"""What takes seconds of waiting: for a timeout, a new worker, or the clock."""

import os
import subprocess
import sys

from tests.support import ATOMIC, KIT, ProjectTest, linux_only, needs_libraries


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

    def test_a_write_after_the_reply_is_no_pass(self):
        code = """
            import asyncio, threading
            def later(): time.sleep(0.2); save(sqlite3.connect("app.db"))
            async def soon(): await asyncio.sleep(0.2); save(sqlite3.connect("app.db"))
            async def act(db): db.executescript(TAKE); %s
        """
        for start in ("threading.Thread(target=later, daemon=True).start()", "asyncio.create_task(soon())"):
            self.assert_doubts("wrote after the reply, at app.py:", code % start)
            self.assert_passes(code % start, ignore=["orders"])

    def test_a_pass_names_the_threads_that_were_still_running(self):
        code = ATOMIC + "; threading.Thread(target=time.sleep, args=[600], name='pulse', daemon=True).start()"
        notes = self.assert_passes("import threading\n" + code)["notes"]
        self.assertEqual(notes, ["still running when one replied: pulse"])

    def test_only_the_thread_that_met_the_failure_skips_a_sleep(self):
        code = """
            import threading
            def act(db):
                while not save(db):
                    other = threading.Thread(target=time.sleep, args=[0.001])
                    other.start(), other.join()
                    time.sleep(600)
        """
        self.assert_passes(code)

    @needs_libraries
    def test_the_back_off_of_tenacity_and_one_over_aiosqlite(self):
        self.python_flags = ()
        retry = "from tenacity import *\n@retry(wait=wait_exponential(60), stop=stop_after_attempt(5))\n"
        self.assert_passes(retry + ATOMIC, "races")
        code = """
            import aiosqlite, asyncio
            async def act(path):
                async with aiosqlite.connect(path) as db:
                    while True:
                        try: return await db.executescript(TAKE) and None
                        except sqlite3.OperationalError: await asyncio.sleep(600)
        """
        self.assert_passes(code, receives="path")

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
        self.assertRegex(on_a_terminal(), r"(?s)\r1 s, 0 trials, now .*\x1b\[32mpass")
        self.project(ATOMIC)
        self.assertEqual(self.run_cases("--gate=effects").stdout[:9], "pass  one")
        self.assertEqual(on_a_terminal(NO_COLOR="1")[:9], "pass  one")
