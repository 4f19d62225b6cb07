"""The experiment's 23 case runs as one would write them for pytest. This is the yardstick."""

import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

KIT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(KIT))
import transfer  # noqa: E402

SUITE = json.loads((KIT / "cases.json").read_bytes())
CASES = SUITE["cases"]
LEAKS = ("missing-destination", "failure-after-debit")


def run(function, case, folder):
    path = folder / "app.db"
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        for name, value in SUITE["connection"]["pragmas"].items():
            connection.execute(f"PRAGMA {name} = {value}")
        for statement in SUITE["setup"]:
            connection.execute(statement)
        reply = function(connection, **case["request"], **case.get("seam", {}))
        assert not connection.in_transaction
    with closing(sqlite3.connect(path)) as connection:
        state = {
            table: [list(row) for row in connection.execute(f"SELECT * FROM {table} ORDER BY 1")]
            for table in case["state"]
        }
    return reply, state


@pytest.mark.parametrize("case", CASES)
def test_baseline_response(case, tmp_path):
    assert run(transfer.transfer_baseline, case, tmp_path)[0] == case["response"]


@pytest.mark.parametrize("case", CASES)
def test_baseline_effects(case, tmp_path):
    reply, state = run(transfer.transfer_baseline, case, tmp_path)
    assert reply == case["response"]
    assert (state != case["state"]) == (case["id"] in LEAKS)


@pytest.mark.parametrize("case", CASES)
def test_corrected_effects(case, tmp_path):
    assert run(transfer.transfer_corrected, case, tmp_path) == (case["response"], case["state"])


@pytest.mark.parametrize("case", [case for case in CASES if case["kind"] == "positive"])
def test_reject_all_fails(case, tmp_path):
    assert run(transfer.transfer_reject_all, case, tmp_path) != (case["response"], case["state"])
