"""What a team's own tests and CI use: JUnit, known findings, the command and assert_atomic."""

from xml.etree import ElementTree

from support import ATOMIC, KIT, TORN, ProjectTest, findings

import effectgate


def known(verdict, case="one", **more):
    return [{"case": case, "verdict": verdict, "reason": "fix is planned", **more}]


class KnownTest(ProjectTest):
    def test_a_known_finding_is_shown_and_does_not_fail(self):
        self.assertEqual(
            findings(self.assert_passes(TORN, known=known("torn")))[0]["known"], "fix is planned"
        )
        self.assertIn("KNOWN  one: torn", self.run_cases().stdout)


class JunitTest(ProjectTest):
    def read_junit(self, *arguments):
        self.run_cases("--junit", "out/report.xml", *arguments)
        return ElementTree.parse(self.folder / "out" / "report.xml").find("testsuite")

    def test_each_status_has_its_element(self):
        code = TORN.replace("act", "tear") + "def act(db, how): eval(how)"
        unsteady = "db.executescript('UPDATE stock SET quantity = random()')"
        hows = {"good": "both(db)", "bad": "tear(db)", "known": "tear(db)", "unsure": unsteady}
        cases = [{"id": name, "request": {"how": how}} for name, how in hows.items()]
        self.project(code, cases=cases, known=known("torn", "known"))
        suite = self.read_junit()
        self.assertEqual([test[0].tag for test in suite], ["system-out", "failure", "skipped", "error"])
        self.assertEqual([suite.get(key) for key in ("tests", "failures", "errors")], ["4", "1", "1"])
        self.assertRegex(suite[1][0].text, r"committed +#3 +COMMIT +app.py:\d+")

    def test_each_case_has_its_time_and_a_class_that_jenkins_can_split(self):
        cases = [{"id": "quick", "request": {"wait": 0}}, {"id": "slow", "request": {"wait": 0.05}}]
        self.project("def act(db, wait): time.sleep(wait); both(db)", cases=cases)
        suite = self.read_junit("--gate", "effects")
        self.assertEqual(suite[0].get("classname").rsplit(".", 1), ["effectgate.effects", "app_py:act"])
        quick, slow = (float(test.get("time")) for test in suite)
        self.assertGreaterEqual(slow, 0.05)
        self.assertAlmostEqual(float(suite.get("time")), quick + slow, delta=0.002)

    def test_only_an_earlier_report_is_overwritten(self):
        self.project(ATOMIC)
        for text in ("# CI\n\nIt reads `<testsuites>`.", "<testsuites/>\nis empty", "<a><testsuites/></a>"):
            notes = self.write("notes.md", text)
            self.assert_refused(self.run_cases("--junit", "notes.md"), "no JUnit report")
            self.assertEqual(notes.read_text(), text)
        for text in ("", f"<!-- {'long ' * 200} -->\n<testsuite/>"):
            self.write("out/report.xml", text)
            self.assertEqual(self.read_junit("--gate", "response").get("tests"), "1")

    def test_any_text_gives_valid_xml_and_unique_names(self):
        ids = ["<&>\"']]>", "\0", "\\x00", "\ud800", "\uffff", "a\nb", "a b", "é"]
        self.project("def act(db): raise ValueError('\\0\\x1b\\ud800]]>')", cases=[{"id": i} for i in ids])
        self.assertEqual(len({test.get("name") for test in self.read_junit()}), len(ids))

    def test_a_run_that_cannot_start_replaces_an_old_pass(self):
        self.project(ATOMIC)
        self.assertEqual(self.read_junit("--gate", "effects").get("errors"), "0")
        self.write("suite.json", "{")
        self.assertEqual(self.read_junit().get("errors"), "1")


class CommandTest(ProjectTest):
    def test_assert_atomic_raises_on_anything_but_a_pass(self):
        suite = self.folder / "suite.json"
        self.project(TORN)
        effectgate.assert_atomic(suite, gate="effects")
        self.assertRaisesRegex(AssertionError, "FAIL  one: torn", effectgate.assert_atomic, suite)
        self.assertRaisesRegex(AssertionError, "could not run", effectgate.assert_atomic, suite, "race")
        self.project("def act(db): time.sleep(600)")
        self.assertRaisesRegex(AssertionError, "inconclusive", effectgate.assert_atomic, suite, timeout=0.1)

    def test_python_m_in_a_folder_with_modules_named_like_those_that_we_import(self):
        self.project("import report\n" + TORN)
        for name in ("suite", "report", "run_cases", "selectors"):
            self.write(f"{name}.py", "")
        done = self.python("-m", "effectgate", "run", "--suite", "suite.json", PYTHONPATH=str(KIT))
        self.assertEqual(done.returncode, 1, done.stderr)
        self.assertIn("-m effectgate run --suite suite.json --only one/lock-writer/5", done.stdout)

    def test_help_starts_with_examples(self):
        for command in ([], ["run"], ["reproduce"]):
            done = self.python("-m", "effectgate", *command, "--help", cwd=KIT)
            self.assertEqual((done.returncode, done.stdout[:23]), (0, "examples:\n  effectgate "))
        version = self.python("-m", "effectgate", "--version", cwd=KIT).stdout
        self.assertIn(f"## {version.split()[1]}\n", (KIT / "CHANGELOG.md").read_text(encoding="utf-8"))
        self.assert_refused(self.python("-m", "effectgate", "ran", cwd=KIT), "run or reproduce")
