"""What a team's own tests and CI use: JUnit, known findings, the command and assert_atomic."""

import os
import subprocess
import sys
from xml.etree import ElementTree

from support import ATOMIC, KIT, TORN, ProjectTest, doubts, findings, linux_only, verdicts

import effectgate


def known(verdict, case="one", **more):
    return [{"case": case, "verdict": verdict, "reason": "fix is planned", **more}]


class KnownTest(ProjectTest):
    def test_a_known_finding_is_shown_and_does_not_fail(self):
        self.assertEqual(
            findings(self.assert_passes(TORN, known=known("torn")))[0]["known"], "fix is planned"
        )
        self.assertIn("KNOWN  one: torn", self.run_cases().stdout)

    def test_it_excuses_no_other_case_or_verdict(self):
        self.project(TORN, known=known("torn"), cases=[{"id": "one"}, {"id": "two"}])
        self.assertEqual([case["status"] for case in self.report(1)["cases"]], ["passed", "failed"])
        self.project(TORN, known=known("lost"))
        self.assertEqual(verdicts(self.report(1)), {"torn", "stale-known"})

    def test_an_entry_that_could_have_matched_and_did_not_fails(self):
        self.assert_finds("stale-known", ATOMIC, known=known("torn"))
        self.report(0, gate="effects")
        self.report(0, "--only", "one/kill/1")
        self.assert_passes(ATOMIC, known=known("race") + known("left-open", gate="races"))
        self.assertEqual(len(findings(self.report(1, gate="races"))), 2)

    def test_a_case_stopped_short_of_the_gate_is_inconclusive(self):
        self.project(TORN, known=known("torn"))
        self.assertIn("short of the races gate", doubts(self.report(3, gate="races")))


class JunitTest(ProjectTest):
    def read_junit(self, *arguments):
        self.run_cases("--junit", "out/report.xml", *arguments)
        return ElementTree.parse(self.folder / "out" / "report.xml").find("testsuite")

    def test_each_status_has_its_element(self):
        code = TORN.replace("act", "tear") + "def act(db, how): eval(how)"
        hows = {"good": "both(db)", "bad": "tear(db)", "known": "tear(db)", "slow": "time.sleep(600)"}
        cases = [{"id": name, "request": {"how": how}} for name, how in hows.items()]
        self.project(code, cases=cases, known=known("torn", "known"))
        suite = self.read_junit("--timeout", "2")
        self.assertEqual([test[0].tag for test in suite], ["system-out", "failure", "skipped", "error"])
        self.assertEqual([suite.get(key) for key in ("tests", "failures", "errors")], ["4", "1", "1"])
        self.assertRegex(suite[1][0].text, r"committed +#3 +COMMIT +app.py:\d+")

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
        self.assertRaisesRegex(AssertionError, "inconclusive", effectgate.assert_atomic, suite, timeout=0.5)

    def test_python_m_in_a_folder_with_the_kits_module_names(self):
        self.project("import report\n" + TORN)
        for name in ("suite", "report", "run_cases"):
            self.write(f"{name}.py", "")
        done = self.python("-m", "effectgate", "run", "--suite", "suite.json", PYTHONPATH=str(KIT))
        self.assertEqual(done.returncode, 1, done.stderr)
        self.assertIn("-m effectgate run --suite suite.json --only one/error/4", done.stdout)

    def test_help_starts_with_examples(self):
        for command in ([], ["run"], ["reproduce"]):
            done = self.python("-m", "effectgate", *command, "--help", cwd=KIT)
            self.assertEqual((done.returncode, done.stdout[:23]), (0, "examples:\n  effectgate "))
        version = self.python("-m", "effectgate", "--version", cwd=KIT).stdout
        self.assertIn(f"## {version.split()[1]}\n", (KIT / "CHANGELOG.md").read_text(encoding="utf-8"))
        self.assertIn(
            f'version = "{version.split()[1]}"', (KIT / "pyproject.toml").read_text(encoding="utf-8")
        )
        self.assert_refused(self.python("-m", "effectgate", "ran", cwd=KIT), "run or reproduce")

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
        self.assertNotIn("\x1b", on_a_terminal(NO_COLOR="1"))
        done = self.run_cases("--gate=effects")
        self.assertEqual((done.stdout[:9], done.stderr), ("pass  one", ""))
