"""A team records its findings once, and from then on only new ones fail the run."""

import json
import os
import pty
import shutil
import subprocess
from xml.etree import ElementTree

from tests.support import ATOMIC, KIT, TORN, needs_libraries
from tests.watching import PYTEST, WatchTest, by_endpoint, can_watch

SITE = """
import flask
site = flask.Flask(__name__)
def step(sql):
    db = sqlite3.connect(site.config["DATABASE"]); db.execute(sql); db.commit(); db.close()
@site.post("/orders/<key>")
def order(key):
    step(TAKE); step(NOTE)  # order
    return ""
@site.post("/photos")
def photo(): step(NOTE); open("photo.png", "w").close(); return ""
"""
TESTS = """
import app, pytest, uuid
@pytest.fixture
def post(tmp_path):
    app.site.config["DATABASE"] = path = tmp_path / f"{uuid.uuid4().hex}.db"
    app.opened(path).executescript("CREATE TABLE log (line)").connection.close()
    return app.site.test_client().post
@pytest.mark.parametrize("n", range(3))
def test_order(post, n): post(f"/orders/{uuid.uuid4()}")
def test_photo(post): post("/photos")
"""


@can_watch
class KnownTest(WatchTest):
    def setUp(self):
        super().setUp()
        self.known = self.folder / "effectgate-known.json"

    def site(self, status, *flags, code=SITE, tests=TESTS, more=()):
        self.app(code)
        self.write("test_site.py", tests)
        return by_endpoint(self.watch(status, *flags, command=[*PYTEST, "--basetemp=../pytest", *more]))

    @needs_libraries
    def test_after_accept_only_a_wider_tear_or_one_elsewhere_is_red(self):
        self.assertEqual(self.site(1), {"POST /orders/<key>": "torn", "POST /photos": "inconclusive"})
        self.site(0, "--accept")
        self.assertIn("KNOWN  POST /orders/<key>: torn", self.done.stdout)
        recorded = self.known.read_text()
        self.site(0, code="\n\n" + SITE, more=["-n", "2"])
        self.assertNotIn("KNOWN", self.done.stdout)
        self.assertIn("2 known; --verbose lists them", self.done.stdout)
        self.site(1, code=SITE.replace("  # order", "; step('INSERT INTO log VALUES (1)')"))
        self.assertIn("FAIL  POST /orders/<key>: torn", self.done.stdout)
        elsewhere = (
            SITE + "site.post('/again/<key>')(order)",
            TESTS + "def test_again(post): post('/again/1')",
        )
        self.site(1, code=elsewhere[0], tests=elsewhere[1])
        self.assertEqual(self.done.stdout.count("FAIL  "), self.done.stdout.count("FAIL  POST /again/<key>"))
        self.assertEqual(self.known.read_text(), recorded)

    @needs_libraries
    def test_a_part_of_the_tests_drops_only_the_entries_that_it_has_judged(self):
        self.site(0, "--accept")
        self.known.write_text(self.known.read_text().replace("no reason was given", "it saves a file"))
        self.site(0, "--accept", code=SITE.replace("step(TAKE); ", ""), more=["-k", "order"])
        entry = {"endpoint": "POST /photos", "cause": "guard", "reason": "it saves a file"}
        self.assertEqual(json.loads(self.known.read_text()), {"format": 1, "known": [entry]})

    @needs_libraries
    def test_junit_has_one_test_for_each_endpoint(self):
        for status, flags, elements in ((1, [], ["failure", "error"]), (0, ["--accept"], ["skipped"] * 2)):
            self.site(status, "--junit", "junit.xml", *flags)
            tests = ElementTree.parse(self.folder / "junit.xml").iter("testcase")
            found = {test.get("name"): test[0].tag for test in tests}
            self.assertEqual(found, dict(zip(["POST /orders/<key>", "POST /photos"], elements)))

    def test_one_accept_is_enough_though_a_finding_stops_its_call_early(self):
        code = TORN + "    return False"
        self.assertEqual(by_endpoint(self.watch_act(1, code, "act(db)")), {"app:act": "wrong-state"})
        for flags in (["--accept"], ["--verbose"]):
            self.assertEqual(
                by_endpoint(self.watch_act(0, code, "act(db)", *flags)), {"app:act": "torn wrong-state"}
            )
        self.assertRegex(self.done.stdout, "KNOWN  app:act: wrong-state.*\n  accepted +no reason was given")

    def test_the_stored_file_still_accepts_its_finding_under_another_name(self):
        shutil.copyfile(KIT / "tests/stored/effectgate-known.json", self.folder / "ours.json")
        (case,) = self.watch_act(0, TORN, "act(db)", "--known", "ours.json")["cases"]
        self.assertEqual(case["findings"][0]["known"], "a job mends it")
        self.assert_refused(self.execute(self.words("--known", "typo.json")), "there is no file typo.json")

    def test_nothing_is_written_after_a_failed_command_or_with_nothing_swept(self):
        self.watch_act(2, TORN, "act(db); sys.exit(1)", "--accept")
        self.assertIn("effectgate-known.json was not written", self.done.stdout)
        self.watch_act(3, TORN, "", "--accept")
        self.assertFalse(self.known.exists())

    def test_a_bad_file_stops_the_run_before_the_tests_and_stays(self):
        self.app(TORN, "act(db)")
        for text, words in {
            '{"format": 2}': "upgrade effectgate",
            '{"format": 1,': "line 1, column 14",
        }.items():
            self.known.write_text(text)
            self.assert_refused(self.execute(self.words("--accept")), "effectgate-known.json", words)
            self.assertEqual((self.known.read_text(), (self.folder / "real.db").exists()), (text, False))

    def test_passing_calls_are_listed_only_if_asked_for(self):
        for flags, count in (([], 0), (["--verbose"], 1)):
            self.watch_act(0, ATOMIC, "act(db)", *flags)
            self.assertEqual(self.done.stdout.count("pass  app:act  replies null; 4 statements"), count)

    def test_on_a_terminal_progress_is_drawn_while_a_call_is_paused_and_then_wiped(self):
        self.app("def act(db): time.sleep(0.5); both(db)", "act(db); print('went on', file=sys.stderr)")
        ours, theirs = pty.openpty()
        words = self.words("--function", "app:act", "--jobs", "1")
        with subprocess.Popen(words, cwd=self.folder, env=self.env, stdout=subprocess.DEVNULL, stderr=theirs):
            os.close(theirs)
            shown = b""
            while b"went on" not in shown:
                shown += os.read(ours, 2**16)
        os.close(ours)
        self.assertRegex(shown, rb"(?s)trials, now script.py:3.*\x1b\[\?7l +\x1b\[\?7h\x1b8went on")
