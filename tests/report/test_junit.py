"""The report as JUnit XML."""

from xml.etree import ElementTree

from tests.support import ATOMIC, TORN, ProjectTest


def known(verdict, case="one", **more):
    return [{"case": case, "verdict": verdict, "reason": "fix is planned", **more}]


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
