"""What users stored in format 1 still opens, whole."""

import json
import shutil

from effectgate.suite.known import load_known, write_known
from effectgate.suite.reader import load
from tests.support import KIT, ProjectTest, findings

STORED = KIT / "tests" / "stored"


def keys_of(value, path=()):
    if isinstance(value, dict):
        return {key for name, item in value.items() for key in {(*path, name), *keys_of(item, (*path, name))}}
    return {key for item in value for key in keys_of(item, path)} if isinstance(value, list) else set()


class StoredTest(ProjectTest):
    def assert_same_report(self, name, implementation, gate):
        shutil.copytree(STORED / name, self.folder, dirs_exist_ok=True)
        stored = json.loads((self.folder / "report.json").read_bytes())
        report = self.report(1, "--implementation", implementation, gate=gate)
        self.assertEqual(keys_of(stored) - keys_of(report), set())
        for key in ("format", "passed", "failed", "inconclusive"):
            self.assertEqual(report[key], stored[key])
        old, new = (each["cases"][0]["findings"][0] for each in (stored, report))
        replayed = self.report(1, "--implementation", implementation, "--only", old["trial"])
        for key in ("verdict", "kept"):
            self.assertEqual([new[key], findings(replayed)[0][key]], [old[key]] * 2)

    def test_a_suite_gives_its_stored_finding_under_the_same_keys(self):
        self.assert_same_report("shop", "shop.py:place_order_in_two_steps", "faults")

    def test_and_its_stored_race(self):
        self.assert_same_report("pitfalls", "lost_update.py:wrong", "races")

    def test_the_experiments_suite_still_passes(self):
        shutil.copyfile(STORED / "cases.json", self.folder / "suite.json")
        self.assertEqual(self.report(0, "--implementation", "corrected", gate="effects")["passed"], 7)

    def test_the_suites_that_need_a_library_still_load(self):
        for name, code in (("django_project", "gate.py"), ("sqlalchemy_project", "library.py")):
            self.write(code, "")
            path = shutil.copyfile(STORED / name / "suite.json", self.folder / "suite.json")
            ids = [case["id"] for case in json.loads(path.read_bytes())["cases"]]
            self.assertEqual([case.id for case in load(str(path), None).cases], ids)

    def test_a_known_file_is_read_whole_and_written_again_as_it_was(self):
        stored, again = STORED / "effectgate-known.json", self.folder / "known.json"
        write_known(str(again), reversed(load_known(str(stored))))
        self.assertEqual(again.read_text(encoding="utf-8"), stored.read_text(encoding="utf-8"))

    def test_a_run_folder_still_compares_as_the_same(self):
        done = self.python(KIT / "reproduce.py", "--compare", STORED / "run")
        self.assertEqual((done.returncode, done.stderr), (0, ""), done.stdout)
