"""What .ci/windows runs under Wine, beside the guards and the kill. It passes on Linux too."""

import importlib.util
import os
import shutil
import subprocess
import sys
import unittest

from tests.support import COUNTER, KIT, TORN, ProjectTest, linux_only, rows


class PortableTest(ProjectTest):
    def test_the_experiment_gives_the_recorded_results(self):
        self.assertEqual(self.python(KIT / "reproduce.py").returncode, 0)
        self.assertEqual(self.python(KIT / "reproduce.py", "--compare", "rerun-output").returncode, 0)

    def test_a_finding_and_its_replay_line_in_the_systems_shell(self):
        self.project(TORN, cases=[{"id": 'a&echo>x"&echo>y^|\\"z'}])
        text = self.run_cases().stdout
        self.assertRegex(text, r": torn, in .*\(error, lock, disk, kill\)\n  committed .* app.py:16\n")
        done = self.replay(text, "--keep left")
        self.assertIn("'tea': quantity 10 -> 9", done.stdout, done.stderr)
        self.assertEqual(rows(self.folder / "left" / "app.db", "SELECT * FROM stock"), [("tea", 9)])

    def test_a_race(self):
        self.assertEqual(self.assert_finds("race", COUNTER % "pass", "races")["preemptions"], 1)

    def test_before_in_a_race_and_what_a_failed_call_printed(self):
        self.assert_finds("race", COUNTER % "pass", "races", before="sqlite3:connect")
        self.project("def act(db): print('é')", before="sqlite3:connect")
        self.assertEqual(self.report(1)["cases"][0]["printed"], "é")

    def test_a_link_that_the_call_made_is_not_written_through(self):
        real = self.write("real.txt", "mine")
        code = f"""
            def create(path):
                open("notes", "w").close()
                sqlite3.connect(path).execute("CREATE TABLE orders (note)")
            def act(db): save(db); os.remove("notes"); os.link({str(real)!r}, "notes")
        """
        self.assert_passes(
            code, "effects", setup="app.py:create", allow=["files"], cases=[{"id": n} for n in "ab"]
        )
        self.assertEqual(real.read_text(), "mine")

    @unittest.skipUnless(sys.platform == "win32", "needs Windows")
    def test_a_long_path_inside_the_folder(self):
        self.assert_passes(r"def act(db): both(db); open('\\\\?\\' + os.path.abspath('log'), 'w')", "effects")

    @unittest.skipUnless(importlib.util.find_spec("sqlalchemy"), "needs SQLAlchemy")
    def test_the_sqlalchemy_example(self):
        self.python_flags = ()
        done = self.command("--suite", KIT / "examples" / "sqlalchemy_project" / "suite.json")
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)


@linux_only
class WithoutWineTest(ProjectTest):
    def test_the_script_tells_ci_that_nothing_was_tested(self):
        os.symlink(shutil.which("dirname"), self.folder / "dirname")
        command = [shutil.which("bash"), KIT / ".ci" / "windows", self.root]
        self.assertEqual(
            subprocess.run(command, env={"PATH": self.folder}, capture_output=True).returncode, 77
        )
