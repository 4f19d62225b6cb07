"""The transfer experiment: its functions, its contract, and reproduce.py with only the five files."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import reproduce
import transfer
from tests.support import KIT, ProjectTest

SUITE = json.loads((KIT / "cases.json").read_bytes())
CONTRACT = json.loads((KIT / "contract.json").read_bytes())


class TransferTest(ProjectTest):
    def connect(self):
        path = self.folder / "bank.db"
        return self.enter(closing(sqlite3.connect(path, isolation_level=None, timeout=0)))

    def setUp(self):
        super().setUp()
        self.db = self.connect()
        self.db.executescript(";".join(SUITE["setup"]))

    def test_an_amount_is_an_int_from_one_to_a_million(self):
        for function in (transfer.transfer_baseline, transfer.transfer_corrected):
            amounts = (True, 1.0, "1", None, 0, 1_000_001, 1_000_000)
            reasons = [function(self.db, "alice", "bob", n)["reason"] for n in amounts]
            self.assertEqual(reasons, ["invalid_amount"] * 6 + ["insufficient_balance"])

    def test_an_unknown_source_is_rejected_with_nothing_open(self):
        for function in (transfer.transfer_baseline, transfer.transfer_corrected):
            self.assertEqual(function(self.db, "ghost", "bob", 1)["reason"], "unknown_source")
            self.assertFalse(self.db.in_transaction)

    def test_corrected_lets_a_busy_begin_reach_the_caller(self):
        self.connect().execute("BEGIN IMMEDIATE")
        with self.assertRaisesRegex(sqlite3.OperationalError, "locked"):
            transfer.transfer_corrected(self.db, "alice", "bob", 1)


class ContractTest(ProjectTest):
    def test_the_contract_describes_the_cases(self):
        domain, (start,) = CONTRACT["input_domain"], CONTRACT["allowed_starting_states"]
        requests = [
            {"id": case["id"], "fail_after_debit": False} | case["request"] | case.get("seam", {})
            for case in SUITE["cases"]
        ]
        self.assertEqual(domain["executed_requests"], requests)
        for key in ("source_id", "destination_id"):
            self.assertEqual(domain[key], sorted({request[key] for request in requests}))
        amounts = domain["amount_cents"]
        self.assertEqual(amounts["executed"], sorted({r["amount_cents"] for r in requests}))
        self.assertEqual(amounts["maximum"], transfer.MAX_AMOUNT_CENTS)
        self.assertEqual({key: start[key] for key in ("accounts", "transfers")}, SUITE["start"])
        self.assertEqual(CONTRACT["transaction_policy"]["pragmas"], SUITE["connection"]["pragmas"])

    def test_a_live_connection_has_the_contracts_settings(self):
        arguments = ("--implementation", "corrected", "--gate", "effects", "--json")
        report = json.loads(self.python(KIT / "run_cases.py", *arguments).stdout)
        pragmas = CONTRACT["transaction_policy"]["pragmas"]
        expected = {
            "isolation_level": None,
            "autocommit": "legacy",
            "foreign_keys": ["OFF", "ON"].index(pragmas["foreign_keys"]),
            "journal_mode": pragmas["journal_mode"].lower(),
            "synchronous": ["OFF", "NORMAL", "FULL"].index(pragmas["synchronous"]),
        }
        self.assertEqual([case["connection"] for case in report["cases"]], [expected] * 7)
        first_statement = report["cases"][0]["trace"][0]
        active = CONTRACT["allowed_starting_states"][0]["transaction_active"]
        self.assertEqual(first_statement["in_transaction"], active)


class ReproduceTest(ProjectTest):
    def setUp(self):
        super().setUp()
        self.copy_kit()
        self.output = self.folder / "rerun-output"

    def redefine(self, code):
        with open(self.folder / "transfer.py", "a", encoding="utf-8") as file:
            file.write("\n" + code + "\n")

    def assert_not_reproduced(self, words, *arguments):
        done = self.python("reproduce.py", *arguments)
        self.assertEqual((done.returncode, done.stderr), (1, ""), done.stdout)
        self.assertIn(words, done.stdout)
        summary = json.loads((self.output / reproduce.SUMMARY).read_bytes())
        self.assertIs(summary["reproduced"], False)
        self.assertEqual(len(os.listdir(self.output)), 9)

    def test_it_reproduces_the_table_and_the_recorded_bytes_from_the_files_that_it_hashes(self):
        done = self.python("reproduce.py")
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        table = [line.split()[:4] for line in done.stdout.splitlines()[1:5]]
        expected = [
            ["baseline-response", "7", "0", "0"],
            ["baseline-effects", "5", "2", "1"],
            ["corrected-effects", "7", "0", "0"],
            ["reject-all-positive", "0", "2", "1"],
        ]
        self.assertEqual(table, expected)
        self.assertEqual(done.stdout.count("alice 10000 -> 8000"), 2)
        for path in self.output.glob("*.std*"):
            self.assertEqual(path.read_bytes(), (KIT / "observed" / path.name).read_bytes())
        summary = json.loads((self.output / reproduce.SUMMARY).read_bytes())
        self.assertEqual(sorted([*summary["sources"], "rerun-output"]), sorted(os.listdir(self.folder)))

    def test_the_childrens_output_is_the_same_anywhere(self):
        script, other = KIT / "reproduce.py", self.root / "élan vital"
        environment = {
            "TZ": "Asia/Kathmandu",
            "LC_ALL": "C",
            "PYTHONWARNINGS": "error",
            "PYTHONSAFEPATH": "1",
        }
        self.python(script, "--output-dir", other, cwd=self.root, **environment)
        recorded = (KIT / "observed").iterdir()
        differing = [path.name for path in recorded if path.read_bytes() != (other / path.name).read_bytes()]
        self.assertEqual(differing, [reproduce.SUMMARY])
        for path in other.iterdir():
            self.assertNotRegex(path.read_text(encoding="utf-8"), r'["\s]/\w')

    def test_a_fixed_baseline(self):
        self.redefine("transfer_baseline = transfer_corrected")
        self.assert_not_reproduced("baseline-effects: expected 5 passed, 2 failed")

    def test_a_broken_corrected(self):
        self.redefine("transfer_corrected = transfer_baseline")
        self.assert_not_reproduced("corrected-effects: missing-destination must pass")

    def test_a_corrected_that_dodges_the_seam(self):
        self.redefine(
            "real = transfer_corrected\n"
            "def transfer_corrected(db, fail_after_debit=False, **request):\n"
            "    return rejected('processing_failed') if fail_after_debit else real(db, **request)"
        )
        self.assert_not_reproduced("must show a debit in a transaction")

    def test_a_reject_all_that_works(self):
        self.redefine("transfer_reject_all = transfer_corrected")
        self.assert_not_reproduced("reject-all-positive: expected 0 passed, 2 failed")

    def test_a_reject_all_that_crashes(self):
        self.redefine("def transfer_reject_all(*args, **kwargs): 1 / 0")
        self.assert_not_reproduced("must be rejected with processing_failed")

    def test_a_baseline_that_leaks_another_amount(self):
        leak = 'connection.execute(DEBIT, (amount_cents + (destination_id == "ghost"), source_id))'
        self.edit("transfer.py", "connection.execute(DEBIT, (amount_cents, source_id))", leak)
        self.assert_not_reproduced('["alice", 7999]')

    def test_a_child_that_dies(self):
        self.write("run_cases.py", "import os; os.kill(os.getpid(), 9)")
        self.assert_not_reproduced("printed no report")

    def test_a_child_that_hangs(self):
        self.redefine("def transfer_reject_all(*args, **kwargs): __import__('time').sleep(600)")
        self.assert_not_reproduced("reject-all-positive: it hung", "--timeout", "1")

    def test_a_child_that_prints_no_report(self):
        for printed in ("", "[]", '{"passed": 7, "failed": 0}'):
            shutil.rmtree(self.output, ignore_errors=True)
            self.write("run_cases.py", f"print({printed!r})")
            self.assert_not_reproduced("exited with 0 and printed no report")

    def test_a_used_folder_or_a_file_is_left_alone(self):
        notes = self.write("rerun-output/notes", "mine")
        self.assert_refused(self.python("reproduce.py"), "--output-dir")
        self.assert_refused(self.python("reproduce.py", "--output-dir", notes), "--output-dir")
        self.assertEqual((os.listdir(self.output), notes.read_text()), (["notes"], "mine"))

    def test_a_broken_cases_file_leaves_no_folder(self):
        self.edit("cases.json", '"format": 1,', '"format": 1')
        self.assert_refused(self.python("reproduce.py"), "cases.json is not JSON", "line 3")
        self.assertFalse(self.output.exists())

    def test_an_unknown_flag_or_value(self):
        self.assert_refused(self.python("reproduce.py", "--out", "x"), "--out")
        self.assert_refused(self.python("reproduce.py", "--timeout", "nan"), "above 0")
        self.assert_refused(self.python("reproduce.py", "--verify"), "evidence.py")

    def test_of_two_runs_that_race_for_a_folder_one_is_refused(self):
        options = {
            "cwd": self.folder,
            "env": self.env,
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL,
        }
        runs = [subprocess.Popen([sys.executable, "reproduce.py"], **options) for _ in range(2)]
        self.assertEqual(sorted(run.wait() for run in runs), [0, 2])
        self.assertEqual(len(os.listdir(self.output)), 9)
