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
        for name in ("README.md", "docs/page.md", "tests/kit/test_it.py", "tests/test_tool.py"):
            self.write(name, "words")
        for command in (["git", "init", "-q"], ["git", "add", "."]):
            subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
        self.assertEqual(self.python("evidence.py").returncode, 0)

    def answer(self, *arguments):
        done = self.python("reproduce.py", *arguments, PATH="")
        return done.returncode, done.stdout.splitlines()

    def test_verify_names_each_problem(self):
        self.assertEqual(self.answer("--verify")[0], 0)
        os.remove(self.folder / "README.md")
        for name in ("observed/extra", "extra.json", "tests/kit/test_it.py", "tests/kit/test_new.py"):
            self.write(name, "")
        self.edit("transfer.py", "Wrong on purpose", "Wrong")
        expected = [
            "missing: README.md",
            "changed: tests/kit/test_it.py",
            "changed: transfer.py",
            "unlisted: extra.json",
            "unlisted: observed/extra",
            "unlisted: tests/kit/test_new.py",
            "not the source that observed/ was made with: transfer.py",
        ]
        self.assertEqual(self.answer("--verify"), (1, expected))
        self.write("SHA256SUMS", "")
        self.assertIn("unlisted: transfer.py", self.answer("--verify")[1])

    def test_what_is_no_part_of_the_kit_may_change(self):
        for name in (
            "effectgate/cli.py",
            "docs/page.md",
            "tests/test_tool.py",
            "tests/kit/__pycache__/a.pyc",
        ):
            self.write(name, "changed")
        self.assertEqual(self.answer("--verify")[0], 0)

    def test_it_records_again_only_when_a_source_changed(self):
        provenance = (self.folder / "PROVENANCE.json").read_bytes()
        self.write("README.md", "other words")
        self.assertEqual(self.answer("--verify"), (1, ["changed: README.md"]))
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
