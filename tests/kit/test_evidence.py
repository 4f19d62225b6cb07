"""Checksums, the comparison of runs, and recording."""

import os
import shutil
import subprocess
import unittest

from tests.support import KIT, ProjectTest


class CompareTest(ProjectTest):
    def answer(self):
        done = self.python(KIT / "reproduce.py", "--compare", "rerun-output")
        return done.returncode, done.stdout.splitlines()

    def test_compare_names_child_case_and_field(self):
        shutil.copytree(KIT / "observed", self.folder / "rerun-output")
        self.edit("rerun-output/reproduction-summary.json", '"started_utc": "', '"started_utc": "1')
        status, lines = self.answer()
        self.assertEqual((status, lines[0][:20]), (0, "context: started_utc"))
        old = '"reopened": {"accounts": [["alice", 8000]'
        self.edit("rerun-output/baseline-effects.stdout", old, old.replace("8000", "8000.0"))
        status, lines = self.answer()
        self.assertEqual(status, 1)
        self.assertIn("baseline-effects, case missing-destination, reopened, accounts", lines[-2])
        self.assert_refused(self.python(KIT / "reproduce.py", "--compare", "."), "holds no")


@unittest.skipUnless(shutil.which("git"), "recording the evidence needs git")
class EvidenceTest(ProjectTest):
    def setUp(self):
        super().setUp()
        self.copy_kit()
        shutil.copyfile(KIT / "evidence.py", self.folder / "evidence.py")
        self.write("effectgate/cli.py", "")
        self.write("README.md", "words")
        for command in (["git", "init", "-q"], ["git", "add", "."]):
            subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
        self.assertEqual(self.python("evidence.py").returncode, 0)

    def answer(self, *arguments):
        done = self.python("reproduce.py", *arguments, PATH="")
        return done.returncode, done.stdout.splitlines()

    def test_verify_names_each_problem(self):
        self.assertEqual(self.answer("--verify")[0], 0)
        os.remove(self.folder / "README.md")
        self.write("observed/extra", "")
        self.edit("transfer.py", "Wrong on purpose", "Wrong")
        expected = [
            "missing: README.md",
            "changed: transfer.py",
            "unlisted: observed/extra",
            "not the source that observed/ was made with: transfer.py",
        ]
        self.assertEqual(self.answer("--verify"), (1, expected))
        self.write("SHA256SUMS", "")
        self.assertIn("unlisted: transfer.py", self.answer("--verify")[1])

    def test_it_records_again_only_when_a_source_changed(self):
        provenance = (self.folder / "PROVENANCE.json").read_bytes()
        self.write("effectgate/cli.py", "# a change to the tool")
        self.assertEqual(self.answer("--verify"), (1, ["changed: effectgate/cli.py"]))
        self.python("evidence.py")
        self.assertEqual((self.folder / "PROVENANCE.json").read_bytes(), provenance)
        self.edit("transfer.py", "Wrong on purpose", "Wrong")
        self.python("evidence.py")
        self.assertNotEqual((self.folder / "PROVENANCE.json").read_bytes(), provenance)
        self.assertEqual(self.answer("--verify")[0], 0)

    def test_it_refuses_to_record_a_failed_run(self):
        checksums = (self.folder / "SHA256SUMS").read_bytes()
        self.edit("transfer.py", 'execute("ROLLBACK")', 'execute("COMMIT")')
        self.assertEqual(self.python("evidence.py").returncode, 1)
        self.assertEqual((self.folder / "SHA256SUMS").read_bytes(), checksums)
