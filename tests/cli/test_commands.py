"""What a team's own tests and CI use: known findings, the command and assert_atomic."""

import effectgate
from tests.support import KIT, TORN, ProjectTest, findings


def known(verdict, case="one", **more):
    return [{"case": case, "verdict": verdict, "reason": "fix is planned", **more}]


class KnownTest(ProjectTest):
    def test_a_known_finding_is_shown_and_does_not_fail(self):
        self.assertEqual(
            findings(self.assert_passes(TORN, known=known("torn")))[0]["known"], "fix is planned"
        )
        self.assertIn("KNOWN  one: torn", self.run_cases().stdout)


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
        self.assertIn("-m effectgate run --suite suite.json --only one/lock-exclusive/5", done.stdout)

    def test_help_starts_with_examples(self):
        for command in ([], ["run"], ["reproduce"]):
            done = self.python("-m", "effectgate", *command, "--help", cwd=KIT)
            self.assertEqual((done.returncode, done.stdout[:23]), (0, "examples:\n  effectgate "))
        version = self.python("-m", "effectgate", "--version", cwd=KIT).stdout
        self.assertIn(f"## {version.split()[1]}\n", (KIT / "CHANGELOG.md").read_text(encoding="utf-8"))
        self.assert_refused(self.python("-m", "effectgate", "ran", cwd=KIT), "run or reproduce")
