"""Programs with known answers, through every gate."""

import json

from support import KIT, ProjectTest, findings, needs_libraries, verdicts

from effectgate.verdicts import Gate

GATES = list(map(str, Gate))
SPECIMENS = KIT / "tests" / "specimens"


class SpecimenTest(ProjectTest):
    def check(self, *arguments):
        done = self.command("--json", *arguments)
        self.assertEqual(done.stderr, "")
        return done.returncode, json.loads(done.stdout)


class TransfersTest(SpecimenTest):
    def test_each_passes_the_gates_before_its_listed_one_and_no_case_is_stopped_by_two(self):
        for name, gate in json.loads((SPECIMENS / "transfers.expected.json").read_bytes()).items():
            with self.subTest(name):
                function = f"{SPECIMENS / 'transfers.py'}:{name}"
                status, report = self.check("--implementation", function, "--gate", "races")
                gates = {finding["gate"] for finding in findings(report)}
                self.assertEqual(min(gates, key=GATES.index, default=None), gate)
                self.assertEqual(status, 1 if gate else 0)
                self.assertEqual("race" in verdicts(report), gate == "races")
                for case in report["cases"]:
                    self.assertLessEqual({finding["gate"] for finding in case["findings"]}, {case["gate"]})
                if gate:
                    earlier = GATES[GATES.index(gate) - 1]
                    self.assertEqual(self.check("--implementation", function, "--gate", earlier)[0], 0)

    def test_corrected_passes_every_gate(self):
        status, report = self.check("--implementation", "corrected", "--gate", "races")
        self.assertEqual((status, report["passed"]), (0, 7))


@needs_libraries
class LibrariesTest(SpecimenTest):
    python_flags = ()

    def test_each_suite_passes_effects_and_gives_its_listed_verdict(self):
        for name, verdict in json.loads((SPECIMENS / "libraries.expected.json").read_bytes()).items():
            with self.subTest(name):
                suite = SPECIMENS / "libraries" / f"{name}.json"
                self.assertEqual(self.check("--suite", suite, "--gate", "effects")[0], 0)
                status, report = self.check("--suite", suite)
                self.assertEqual((status, verdicts(report)), (1, {verdict}) if verdict else (0, set()))
                for finding in findings(report) if verdict == "torn" else ():
                    self.assertRegex(finding["committed_at"], r"^\w+_app\.py:\d+$")

    def test_the_recipes_pass_every_gate(self):
        for name in ("django_project", "sqlalchemy_project"):
            suite = KIT / "examples" / name / "suite.json"
            self.assertEqual(self.check("--suite", suite, "--gate", "races")[0], 0)

    def test_a_lost_update_through_django(self):
        folder = KIT / "examples" / "django_project"
        function = f"{folder / 'gate.py'}:services.book_after_looking"
        arguments = ("--suite", folder / "suite.json", "--implementation", function)
        (finding,) = findings(self.check(*arguments, "--gate", "races")[1])
        self.assertEqual((finding["verdict"], finding["preemptions"]), ("race", 1))
        self.assertEqual(finding["kept"]["tickets_show"]["added"], [[1, "Hamlet", 8]])
