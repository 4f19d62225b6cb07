"""What a large executemany, a lazy import and a long call cost, each beside its small twin.

Run it with an interpreter that has SQLAlchemy. It exits 1 if a ratio is above its limit.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

KIT = Path(__file__).resolve().parent.parent
ROUNDS = 3
SETUP = ["CREATE TABLE settings (name, value)", "CREATE TABLE items (number)"]

ROWS = """
def act(db):
    with db:
        db.executemany("INSERT INTO items VALUES (?)", zip(range({0})))
"""
IMPORT = "from sqlalchemy import create_engine, orm, text"
THROUGH_SQLALCHEMY = """
{top}
def act(db):
    {inside}
    with orm.Session(create_engine("sqlite:///app.db")) as session, session.begin():
        session.execute(text("INSERT INTO items VALUES (1)"))
        session.execute(text("INSERT INTO items VALUES (2)"))
"""
READS_AND_WRITES = """
def act(db):
    with db:
        for number in range({0}):
            db.execute("SELECT value FROM settings WHERE name = ?", [number]).fetchall()
        for number in range({0}):
            db.execute("INSERT INTO items VALUES (?)", [number])
"""
ONE_TRANSACTION = """
def act(db):
    with db:
        for number in range({0} - 2):
            db.execute("INSERT INTO items VALUES (?)", [number])
"""
READS_FIRST = """
def act(db):
    for number in range({0} - 3):
        db.execute("SELECT value FROM settings WHERE name = ?", [number]).fetchall()
    with db:
        db.execute("INSERT INTO items VALUES (1)")
"""
EACH_COMMITS = """
def act(db):
    for number in range({0} // 3):
        with db:
            db.execute("INSERT INTO items VALUES (?)", [number])
"""


def run(code: str, gate: str) -> tuple[float, int]:
    """The seconds and the trials of a run that must be judged."""
    with tempfile.TemporaryDirectory() as folder:
        suite = {"implementation": "app.py:act", "setup": SETUP, "cases": [{"id": "one"}]}
        Path(folder, "suite.json").write_text(json.dumps(suite))
        Path(folder, "app.py").write_text(code)
        command = [
            sys.executable,
            str(KIT / "run_cases.py"),
            "--suite=suite.json",
            f"--gate={gate}",
            "--json",
        ]
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # Python's default
        start = time.perf_counter()
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode not in (0, 1):
            sys.exit(f"this was not judged:\n{code}\n{done.stdout}{done.stderr}")
        return time.perf_counter() - start, json.loads(done.stdout)["trials"]


def seconds(code: str) -> float:
    return run(code, "faults")[0]


def schedules(code: str) -> float:
    return run(code, "races")[1] - run(code, "faults")[1]


def compare(name: str, measure: Callable[[str], float], large: str, small: str, limit: float) -> bool:
    rounds = [(measure(large), measure(small)) for _ in range(ROUNDS)]
    more, less = map(statistics.median, zip(*rounds))
    print(f"{name:<58}{more:6.3g} / {less:.3g} {measure.__name__:<10}{more / less:5.2f}   at most {limit}")
    return bool(more <= limit * less)


if __name__ == "__main__":
    lazy, eager = (THROUGH_SQLALCHEMY.format(top=a, inside=b) for a, b in (("", IMPORT), (IMPORT, "")))
    long, short = READS_AND_WRITES.format(20), READS_AND_WRITES.format(2)
    met = [
        compare("executemany of 1,000 rows / of 10", seconds, ROWS.format(1000), ROWS.format(10), 5),
        compare("SQLAlchemy imported inside the call / at the top", seconds, lazy, eager, 2.5),
        compare("20 reads of settings and 20 writes / 2 and 2", schedules, long, short, 3),
    ]
    shapes = {
        "in one transaction": ONE_TRANSACTION,
        "that only read": READS_FIRST,
        "that commit often": EACH_COMMITS,
    }
    for shape, code in shapes.items():
        met.append(compare(f"480 statements {shape} / 48", seconds, code.format(480), code.format(48), 12))
    sys.exit(0 if all(met) else 1)
