"""What the docs show is what the commands really print."""

import json
import re
import shlex
import sys

from effectgate.model.verdicts import Gate
from tests.support import KIT, PAGES, ProjectTest, findings, linux_only


def comparable(output):
    """Less the interpreter's name, and counts of trials, which depend on SQLite's version."""
    return re.sub(r"(?<=replay     )\S+|\d+( of \d+)? trials", "", output)


@linux_only
class DocsTest(ProjectTest):
    def test_each_command_prints_what_is_shown(self):
        blocks = re.findall(r"(?s)```console\n\$ python3 (.*?)\n(.*?)```", "".join(PAGES.values()))
        self.assertGreater(len(blocks), 8)
        for command, shown in blocks:
            with self.subTest(command):
                if " watch " in command and sys.version_info < (3, 11):
                    self.skipTest("watch needs Python 3.11")
                printed, shown = (
                    comparable(self.python(*shlex.split(command), cwd=KIT).stdout),
                    comparable(shown),
                )
                if shown.endswith("\n...\n"):
                    shown = shown.removesuffix("...\n")
                    printed = printed[: len(shown)]
                self.assertEqual(printed, shown)

    def test_the_matrix_of_pitfalls(self):
        folder = KIT / "examples" / "pitfalls"
        matrix = dict(re.findall(r"\(examples/pitfalls/(\w+\.py)\) \|(.*)\|", PAGES[KIT / "README.md"]))
        self.assertEqual(set(matrix), {path.name for path in folder.glob("*.py")})

        def row(function):
            own = folder / function.replace(".py", ".json").partition(":")[0]
            arguments = (
                "--suite",
                own if own.exists() else folder / "suite.json",
                "--implementation",
                f"{folder / function}",
            )
            done = self.command(*arguments, "--gate", "races", "--json")
            cells = []
            for gate in map(str, Gate):
                found = {f["verdict"] for f in findings(json.loads(done.stdout)) if f["gate"] == gate}
                cells.append(", ".join(sorted(found)) or "pass" if set(cells) <= {"pass"} else "")
            return done.returncode, cells

        for name, cells in matrix.items():
            with self.subTest(name):
                self.assertEqual(row(f"{name}:wrong"), (1, [cell.strip() for cell in cells.split("|")]))
                self.assertEqual(row(f"{name}:right"), (0, ["pass"] * 4))
