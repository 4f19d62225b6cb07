"""run_cases.py by itself: what it finds, and what it hands to the tool."""

import json
import re

from tests.kit.mutants import SOURCE, MutantTest
from tests.support import KIT, ProjectTest, verdicts

COMMIT, ROLLBACK = 'connection.execute("COMMIT")', 'connection.execute("ROLLBACK")'
EXPERIMENT = ("--implementation", "corrected", "--gate", "effects")


class AgreementTest(MutantTest):
    def test_the_script_and_the_tool_judge_mutants_alike(self):
        for (old, new), expected in [
            ((ROLLBACK, COMMIT), {"wrong-state"}),
            ((ROLLBACK, "pass"), {"left-open"}),
        ]:
            with self.subTest(new):
                self.assertEqual(self.judge_alike(SOURCE.replace(old, new), "corrected"), expected)

    def test_they_see_a_wrong_start_alike(self):
        self.edit("cases.json", "('bob', 2500)", "('bob', 2501)")
        self.assertEqual(self.judge_alike(SOURCE, "corrected"), {"wrong-state"})

    def test_the_tool_prints_the_recorded_bytes_too(self):
        done = self.command("--implementation", "baseline", "--gate", "effects", "--json")
        printed = re.sub(r'\[\s+"C code is .*"\s+\]', "[]", done.stdout)  # a note about this system
        self.assertEqual(printed, (KIT / "observed" / "baseline-effects.stdout").read_text(encoding="utf-8"))


class AloneTest(ProjectTest):
    def setUp(self):
        super().setUp()
        self.copy_kit()

    def test_the_text_names_the_commit_and_the_rows(self):
        done = self.python(
            "run_cases.py", "--implementation=baseline", "--gate=effects", "--cases=missing-destination"
        )
        lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
        self.assertEqual((done.returncode, lines[0]), (1, "FAIL missing-destination: wrong-state"))
        self.assertRegex(lines[1], r"^committed #2 UPDATE accounts .* transfer.py:38$")
        self.assertIn("found accounts ('alice', 8000), ('bob', 2500)", lines)
        self.assertEqual(lines[-1], "baseline, effects gate: 0 passed, 1 failed, 0 inconclusive (1 trial)")

    def test_anything_else_needs_the_tool(self):
        for more in (["--gate=faults"], ["--only=zero-amount/clean"], ["--cases=nobody"], ["--cases"]):
            self.assert_refused(self.python("run_cases.py", *EXPERIMENT, *more), "effectgate folder")

    def test_a_transfer_that_does_not_compile_is_no_finding(self):
        self.write("transfer.py", "def (")
        self.assert_refused(self.python("run_cases.py", *EXPERIMENT), "SyntaxError", "transfer.py, line 1")

    def test_a_key_that_only_the_tool_checks_is_never_passed_over(self):
        self.edit("cases.json", '"kind": "negative",', '"kind": "negative", "raises": "Error",')
        self.assert_refused(self.python("run_cases.py", *EXPERIMENT), "literal form")
        self.copy_tool()
        self.assert_refused(self.python("run_cases.py", *EXPERIMENT), 'both "response" and "raises"')

    def test_the_tool_gets_the_other_gates(self):
        self.copy_tool()
        done = self.python("run_cases.py", "--implementation=baseline", "--cases=whole-balance", "--json")
        self.assertIn("torn", verdicts(json.loads(done.stdout)))
