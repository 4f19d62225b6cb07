"""The watch command, and the command that replays one test."""

import sys
import unittest

from effectgate.watch.protocol import RunningTest
from effectgate.watch.session import narrowed
from tests.support import KIT, ProjectTest
from tests.watching import WatchTest, answers, can_watch


class CommandTest(ProjectTest):
    def watch(self):
        flags = "--function", "shop:place_order_in_two_steps", "--", sys.executable, "test_orders.py"
        return self.python(
            "-B", "-m", "effectgate", "watch", *flags, cwd=KIT / "examples/shop", PYTHONPATH=str(KIT)
        )

    @can_watch
    def test_the_example_is_torn(self):
        done = self.watch()
        self.assertEqual(done.returncode, 1, done.stderr)
        self.assertRegex(done.stdout, r"two_steps: torn\n  fix .* shop.py:18\n  committed .* shop.py:17\n")

    @unittest.skipIf(sys.platform == "linux" and sys.version_info >= (3, 11), "watch works here")
    def test_elsewhere_it_says_what_it_needs(self):
        self.assert_refused(self.watch(), "needs Linux, and Python 3.11 or later")


@can_watch
class EffectsTest(WatchTest):
    def test_a_call_that_damages_the_database_with_no_fault_is_corrupt(self):
        code = """
        def act(db):
            with db:
                db.execute(TAKE)
                db.execute("UPDATE sqlite_master SET sql = replace(sql, 'note', 'note NOT NULL')")
        """
        script = "save(db, None); db.execute('PRAGMA writable_schema = ON'); act(db)"
        self.assertEqual(answers(self.watch_act(1, code, script)), {"act": "corrupt"})


class NarrowedTest(unittest.TestCase):
    TEST = RunningTest("shop/a.py::one", ("pytest",), ("shop",), ("shop/a.py::one",))

    def test_the_last_matching_word_goes_since_an_earlier_one_may_be_an_options_value(self):
        words = narrowed(["bin/pytest", "--cov", "shop", "-q", "shop"], self.TEST)
        self.assertEqual(words, ["bin/pytest", "--cov", "shop", "-q", "shop/a.py::one"])

    def test_another_command_stays_whole(self):
        self.assertEqual(narrowed(["tox", "shop"], self.TEST), ["tox", "shop"])
