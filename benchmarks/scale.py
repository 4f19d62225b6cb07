"""Time and memory as the table that the call writes to grows. Linux only.

It exits 1 if a process exceeds 150 MB, or ten times the rows take over ten times as long.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

KIT = Path(__file__).resolve().parent.parent
MAX_MEGABYTES = 150
MAX_GROWTH = 10
CODE = """
def pay(db):
    with db:
        db.execute("UPDATE accounts SET cents = cents - 5 WHERE id = 1")
        db.execute("UPDATE accounts SET cents = cents + 5 WHERE id = 2")
"""
IN_MEMORY = """
import app, sqlite3
db = sqlite3.connect(":memory:")
db.execute("CREATE TABLE accounts (id INTEGER PRIMARY KEY, photo BLOB, cents INTEGER)")
with db:
    db.executemany("INSERT INTO accounts VALUES (NULL, zeroblob(?), 1000)", [[50_000]] * 4000)
app.pay(db)
"""


def measure(folder: Path, rows: int, gate: str) -> tuple[float, float]:
    """Seconds, setup included, and the peak megabytes of the largest process."""
    setup = [
        "CREATE TABLE accounts (id INTEGER PRIMARY KEY, owner TEXT, cents INTEGER)",
        f"WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {rows}) "
        "INSERT INTO accounts SELECT i, 'account holder ' || i, 1000 FROM n",
    ]
    suite = {"implementation": "app.py:pay", "setup": setup, "cases": [{"id": "pay"}]}
    (folder / "suite.json").write_text(json.dumps(suite))
    (folder / "app.py").write_text(CODE)
    command = [sys.executable, str(KIT / "run_cases.py"), "--suite", "suite.json", "--gate", gate]
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)  # the usage covers its descendants
    if process.returncode:
        sys.exit(f"the {gate} gate did not pass on {rows:,} rows")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def in_memory(folder: Path) -> float:
    """The peak megabytes of the largest process, when watch checks a call on 200 MB in memory."""
    (folder / "script.py").write_text(IN_MEMORY)
    command = [sys.executable, "-m", "effectgate", "watch", "--function", "app:pay", "--faults", "kill"]
    command += ["--", sys.executable, "script.py"]
    environment = os.environ | {"PYTHONPATH": str(KIT)}
    process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        sys.exit("watch did not pass on a database in memory")
    return usage.ru_maxrss / 1024


if __name__ == "__main__":
    met = True
    with tempfile.TemporaryDirectory() as scratch:
        for gate in ("effects", "faults"):
            small, _ = measure(Path(scratch), 100_000, gate)
            large, peak = measure(Path(scratch), 1_000_000, gate)
            print(
                f"{gate:<8} 100,000 rows {small:4.1f} s, 1,000,000 rows {large:4.1f} s "
                f"({large / small:.1f} times), peak {peak:.0f} MB"
            )
            met = met and peak <= MAX_MEGABYTES and large <= MAX_GROWTH * small
        print(f"watch on 200 MB in memory: peak {in_memory(Path(scratch)):.0f} MB")
    sys.exit(0 if met else 1)
