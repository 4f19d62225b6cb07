"""Watch on each Python and under each runner. .ci/conda repeats this on conda-forge's newest builds."""

import importlib.util
import os
import sys
import unittest

from tests.support import ATOMIC, TORN, doubts
from tests.watching import PYTEST, UNITTEST, WatchTest, answers, can_watch

needs_pytest = unittest.skipUnless(importlib.util.find_spec("pytest"), "needs pytest")
needs_tox = unittest.skipUnless(importlib.util.find_spec("tox"), "needs tox")
OLD_PYTHON = os.environ.get("OLD_PYTHON")
TEST = "import app\ndef test():\n    app.act(db := app.opened()); db.close()"


@can_watch
class PythonsTest(WatchTest):
    def test_an_open_file_is_copied_without_memfd_create(self):
        script = "import posix; vars(posix).pop('memfd_create', None); act(db, file := open('out', 'w+'))"
        code = "def act(db, file): file.write('x'); file.seek(0); assert file.read() == 'x'; both(db)"
        self.assertEqual(answers(self.watch_act(0, code, script)), {"act": "passed"})

    @needs_pytest
    def test_pytest_with_a_native_thread_and_warnings_as_errors(self):
        self.app(TORN)
        self.write("test_it.py", TEST)
        command = [*PYTEST, "-W", "error", "-o", "faulthandler_timeout=300"]
        self.assertEqual(answers(self.watch(1, "--function", "app:act", command=command)), {"act": "torn"})

    @unittest.skipIf(sys.version_info < (3, 14), "annotations are lazy from Python 3.14")
    def test_an_annotation_that_is_never_imported(self):
        code = TORN.replace("(db)", "(db: Database) -> Receipt", 1)
        self.assertEqual(answers(self.watch_act(1, code, "act(db)")), {"act": "torn"})

    def test_a_stand_in_looks_like_its_function(self):
        code = """
        def act(db, note="x", *, loud=False): both(db)
        def rows(db): yield both(db)
        """
        script = """
        import inspect
        assert inspect.getfullargspec(act)[:5] == (["db", "note"], None, None, ("x",), ["loud"])
        assert inspect.isgeneratorfunction(rows) and list(rows(db)) == [None] and act(db) is None
        assert (db.commit.__name__, str(inspect.signature(db.commit))) == ("commit", "()")
        """
        self.env["PYTHONWARNINGS"] = "error::DeprecationWarning"
        report = self.watch_act(0, code, script, "--function", "app:rows")
        self.assertEqual(answers(report), {"act": "passed", "rows": "passed"})


@can_watch
class ModulesTest(WatchTest):
    def test_a_projects_module_wins_over_a_standard_one_that_only_we_had_loaded(self):
        for name in ("resource", "pkgutil", "pickle"):
            self.write(f"{name}.py", "MINE = True")
        code = "import resource\ndef act(db): import pickle; assert resource.MINE and pickle.MINE; both(db)"
        self.app(code)
        self.write("script.py", "import pkgutil, app; assert pkgutil.MINE; app.act(app.opened())")
        self.assertEqual(answers(self.watch(0, "--function", "app:act")), {"act": "passed"})

    def test_also_if_it_is_on_pythonpath(self):
        self.write("../src/resource.py", "MINE = True")
        self.app(TORN, "import resource; assert resource.MINE; act(db)")
        words = self.words("--function", "app:act")
        done = self.execute(words, PYTHONPATH=f"{self.root / 'src'}:{self.env['PYTHONPATH']}")
        self.assertIn("FAIL  app:act: torn", done.stdout)
        self.assertNotIn("was not run", done.stdout)

    def test_but_not_over_one_that_the_tests_had_loaded_too(self):
        self.write("late/json.py", "MINE = True")
        script = (
            "import json; sys.path.insert(0, 'late'); import json as again; assert again.loads('1'); act(db)"
        )
        self.watch_act(0, ATOMIC, script)

    def test_a_standard_module_comes_back_whole_and_can_still_be_run(self):
        script = "import json; assert json.decoder is sys.modules['json.decoder']; act(db)"
        script += "; assert sys.modules['datetime'].date is sqlite3.Date"
        self.watch_act(0, ATOMIC, script)
        self.watch(3, command=[sys.executable, "-m", "tokenize", "app.py"])
        self.assertIn("ENDMARKER", self.done.stdout)


@can_watch
class OwnFailureTest(WatchTest):
    def assert_named(self, break_it, words):
        report = self.watch_act(3, ATOMIC, f"{break_it}; act(db); assert count(db) == 1")
        self.assertRegex(
            doubts(report), rf"a fault in effectgate itself: {words}.* \(at effectgate/[\w/]+.py:\d+\)"
        )

    def test_in_the_tests_process_in_the_sweeper_and_in_a_new_worker(self):
        self.assert_named("import posix; posix.fork = lambda: 1 / 0", "ZeroDivisionError")
        late = "real = posix.fork; posix.fork = lambda: (child := real(), time.sleep(0.2 * bool(child)))[0]"
        self.assert_named(f"import posix; del posix.setsid; {late}", "AttributeError: .*setsid")
        self.assert_named("import signal; signal.SIGRTMAX = None", "TypeError")
        self.assert_named("os.dup = os.dup2 = None", "TypeError")

    def test_a_fork_that_raises_once_its_child_exists_does_not_hang(self):
        self.assert_named("import posix; real = posix.fork; posix.fork = lambda: real() and 1 / 0", "Zero")

    def test_a_process_that_cannot_tell_of_its_call_is_exit_2(self):
        script = """
        import resource
        act(db := opened(":memory:"))
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
        act(db)
        """
        self.assertIn("Too many open files", self.watch_act(2, ATOMIC, script)["watch"]["error"])

    def test_a_python_in_which_we_cannot_start_is_exit_2(self):
        self.app(ATOMIC)
        start = "import sys; sys.modules['sqlite3'] = None; import site; site.main()"
        report = self.watch(2, command=[sys.executable, "-S", "-c", start])
        self.assertIn("import of sqlite3 halted", report["watch"]["error"])


@can_watch
@needs_tox
class ToxTest(WatchTest):
    def tox(self, settings):
        self.app(TORN, "act(db)")
        self.write("tox.ini", f"[testenv]\nskip_install = true\ncommands = python script.py\n{settings}")
        self.env["VIRTUALENV_OVERRIDE_APP_DATA"] = str(self.root / "virtualenv")
        self.env["VIRTUALENV_NO_SEED"] = self.env["VIRTUALENV_NO_PERIODIC_UPDATE"] = "1"
        command = [sys.executable, "-m", "tox", "--recreate", "--no-list-dependencies"]  # that needs pip
        return self.execute(self.words("--function", "app:act", command=command))

    def test_the_hint_about_pass_env_leads_to_a_finding(self):
        done = self.tox("")
        self.assertEqual(done.returncode, 3, done.stdout + done.stderr)
        self.assertIn("PYTHONPATH and EFFECTGATE_WATCH (under tox, list both in pass_env)", done.stdout)
        self.assertIn(": torn", self.tox("pass_env = PYTHONPATH, EFFECTGATE_WATCH").stdout)

    @unittest.skipUnless(OLD_PYTHON, "needs OLD_PYTHON, the path of Python 3.10")
    def test_an_old_python_is_named(self):
        done = self.tox(f"pass_env = PYTHONPATH, EFFECTGATE_WATCH\nbase_python = {OLD_PYTHON}")
        self.assertEqual(done.returncode, 2, done.stdout)
        self.assertIn("the command runs an older one: ", done.stderr)


@can_watch
class SecretsTest(WatchTest):
    def test_no_report_shows_an_argument_a_variable_a_column_or_a_word_of_the_command(self):
        code = """
        def act(db, api_key):
            (stored,) = db.execute("SELECT password FROM users").fetchone()
            save(db, f"{api_key} {os.environ['LATE_TOKEN']} {stored}"); both(db)
        """
        self.app(code)
        test = """
        import app, os, unittest
        class Test(unittest.TestCase):
            def test(self):
                os.environ["LATE_TOKEN"] = "hush-variable"
                self.addCleanup((db := app.opened()).close)
                db.execute("CREATE TABLE users AS SELECT 'hush-column' AS password")
                app.act(db, "hush-argument")
        """
        self.write("test_it.py", test)
        command = ["env", "SOME_SECRET=hush-command", *UNITTEST]
        report = self.watch(1, "--function", "app:act", "--junit", "junit.xml", command=command)
        for shown in (self.done.stdout, str(report), (self.folder / "junit.xml").read_text()):
            self.assertNotIn("hush", shown)
            self.assertRegex(shown, r"SOME_SECRET=\S+secret \d")
