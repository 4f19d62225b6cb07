"""Programs with known answers, through every gate."""

import json
import shutil

from effectgate.model.verdicts import Gate
from tests.support import KIT, ProjectTest, findings, needs_libraries, verdicts

GATES = list(map(str, Gate))
SPECIMENS = KIT / "tests" / "specimens"
EXAMPLES = KIT / "examples"
RECIPES = sorted(EXAMPLES.glob("*_project/*.json"))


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
        self.assertEqual(len(RECIPES), 6)
        for suite in RECIPES:
            with self.subTest(suite):
                self.assertEqual(self.check("--suite", suite, "--gate", "races")[0], 0)

    def test_async_sqlalchemy_behind_a_test_client_names_the_views_lines(self):
        folder = EXAMPLES / "fastapi_project"
        lines = (folder / "teams.py").read_text().splitlines()
        trace = self.check("--suite", folder / "suite.json", "--gate", "effects")[1]["cases"][0]["trace"]
        at = {event["sql"][:17]: lines[int(event["at"][0].partition(":")[2]) - 1].strip() for event in trace}
        self.assertEqual(at["INSERT INTO teams"], "await session.flush()")
        self.assertEqual(at["COMMIT"], "async with Session.begin() as session:")

    def test_each_recipe_needs_at_most_ten_lines(self):
        for glue in [*EXAMPLES.glob("*_project/gate.py"), EXAMPLES / "django_project" / "login.py"]:
            in_the_settings = glue.parent.name == "django_project"
            self.assertLessEqual(len(list(filter(None, glue.read_text().splitlines()))) + in_the_settings, 10)

    def test_each_recipe_finds_a_commit_that_comes_too_early(self):
        for suite, file, old, new, line in [
            (
                "django_project/login.json",
                "tickets/views.py",
                "@transaction.atomic\n",
                "",
                "Show.objects.create",
            ),
            (
                "flask_project/suite.json",
                "polls.py",
                'db.execute("INS',
                'db.commit(); db.execute("INS',
                "commit",
            ),
            ("command_project/suite.json", "todo.py", "if not db", "if db.commit() or not db", "commit"),
            (
                "fastapi_project/suite.json",
                "teams.py",
                "Session.begin()",
                "Session(expire_on_commit=False)",
                "commit",
            ),
        ]:
            with self.subTest(suite):
                name = suite.partition("/")[0]
                shutil.copytree(EXAMPLES / name, self.folder / name)
                self.edit(f"{name}/{file}", old, new)
                if name == "fastapi_project":
                    self.edit(f"{name}/{file}", "session.flush()", "session.commit()")
                    self.edit(f"{name}/{file}", 'return {"id"', 'return await session.commit() or {"id"')
                lines = (self.folder / name / file).read_text().splitlines()
                number = next(n for n, text in enumerate(lines, 1) if f"{line}(" in text)
                finding = findings(self.check("--suite", suite)[1])[0]
                self.assertEqual((finding["verdict"], finding["committed_at"]), ("torn", f"{file}:{number}"))

    def test_a_lost_update_through_django(self):
        folder = KIT / "examples" / "django_project"
        function = f"{folder / 'gate.py'}:services.book_after_looking"
        arguments = ("--suite", folder / "suite.json", "--implementation", function)
        (finding,) = findings(self.check(*arguments, "--gate", "races")[1])
        self.assertEqual((finding["verdict"], finding["preemptions"]), ("race", 1))
        self.assertEqual(finding["kept"]["tickets_show"]["added"], [[1, "Hamlet", 8]])
