"""Compare run_cases.py with the tool, on an edited transfer.py."""

import json

from tests.support import KIT, ProjectTest

SOURCE = (KIT / "transfer.py").read_text(encoding="utf-8")


def judgements(report):
    return {
        case["id"]: (case["gate"], [(f["verdict"], f["message"], f.get("tables")) for f in case["findings"]])
        for case in report["cases"]
    }


class MutantTest(ProjectTest):
    def setUp(self):
        super().setUp()
        self.copy_kit()

    def judge_alike(self, source, version):
        """Check that both give the same findings, and return the verdicts."""
        self.write("transfer.py", source)
        alone = self.python("run_cases.py", "--implementation", version, "--gate=effects", "--json")
        function = "transfer.py:transfer_" + version.replace("-", "_")
        tool = self.run_cases("--suite=cases.json", "--implementation", function, "--gate=effects", "--json")
        self.assertEqual(alone.returncode, tool.returncode, alone.stderr + tool.stderr)
        ours, theirs = (judgements(json.loads(done.stdout)) for done in (alone, tool))
        self.assertEqual(ours, theirs)
        return {verdict for _, found in ours.values() for verdict, _, _ in found}
