"""Time the experiment and the sweeps beside the same 23 case runs under pytest.

Run it with an interpreter that has pytest. It exits 1 if a ratio is above its limit.
"""

import importlib.util
import json
import os
import platform
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from transfer import transfer_corrected

KIT = Path(__file__).resolve().parent.parent
ROUNDS = 15
LIMITS = [("reproduce", "pytest", 0.6), ("faults", "pytest", 1.5), ("races", "faults", 3.0)]


def seconds(*arguments: object, statuses: tuple[int, ...] = (0,)) -> float:
    # Python's default. pip has compiled pytest, so without this only effectgate would be compiled.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, *map(str, arguments)]
    start = time.perf_counter()
    done = subprocess.run(command, cwd=KIT, env=environment, capture_output=True, text=True)
    if done.returncode not in statuses:
        sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - start


def side_by_side(scratch: Path) -> bool:
    sweep = ["run_cases.py", "--implementation", "corrected", "--gate"]
    commands = {
        "pytest": [
            "-m",
            "pytest",
            "-q",
            "-o",
            f"cache_dir={scratch}/cache",
            "benchmarks/plain_pytest_cases.py",
        ],
        "reproduce": ["reproduce.py", "--output-dir", str(scratch / "run")],
        "faults": [*sweep, "faults"],
        "races": [*sweep, "races"],
    }
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(1 + ROUNDS):  # the first round fills the caches
        for name, command in commands.items():
            times[name].append(seconds(*command))
        shutil.rmtree(scratch / "run")
    medians = {name: statistics.median(each[1:]) for name, each in times.items()}
    for name, median in medians.items():
        print(f"{name:<28}{median:6.3f} s")
    for name, base, limit in LIMITS:
        print(f"{name + ' / ' + base:<28}{medians[name] / medians[base]:6.2f}   at most {limit}")
    return all(medians[name] <= limit * medians[base] for name, base, limit in LIMITS)


def trial_against_its_floor(scratch: Path) -> None:
    """One accepted transfer: by the tool, and by the least that isolates and observes it."""
    suite = json.loads((KIT / "cases.json").read_bytes())
    case, count = next(case for case in suite["cases"] if case["kind"] == "positive"), 200
    with closing(sqlite3.connect(scratch / "template.db")) as connection:
        connection.executescript(";".join(suite["setup"]))
    start = time.perf_counter()
    for _ in range(count):
        path = shutil.copyfile(scratch / "template.db", scratch / "app.db")
        if not (child := os.fork()):
            transfer_corrected(sqlite3.connect(path, isolation_level=None), **case["request"])
            os._exit(0)
        os.waitpid(child, 0)
        with closing(sqlite3.connect(path)) as connection:
            for table in case["state"]:
                connection.execute(f"SELECT * FROM {table}").fetchall()
    floor = (time.perf_counter() - start) / count

    def run(copies: int) -> float:
        cases = [case | {"id": str(number)} for number in range(copies)]
        (scratch / "suite.json").write_text(json.dumps(suite | {"cases": cases}))
        arguments = ["--implementation", "corrected", "--gate", "effects", "--jobs", "1"]
        return seconds("run_cases.py", "--suite", scratch / "suite.json", *arguments)

    trial = (run(1 + count) - run(1)) / count
    print(f"one trial {trial * 1000:.1f} ms, its floor {floor * 1000:.1f} ms: {trial / floor:.2f} times")


def library_suites() -> None:
    if not all(map(importlib.util.find_spec, ("django", "sqlalchemy", "peewee", "sqlite_utils"))):
        print("library suites skipped: they need tests/specimens/libraries/requirements.txt")
        return
    for suite in sorted((KIT / "tests" / "specimens" / "libraries").glob("*.json")):
        runs = [seconds("run_cases.py", "--suite", suite, statuses=(0, 1)) for _ in range(3)]
        print(f"{suite.stem:<28}{statistics.median(runs):6.1f} s")


if __name__ == "__main__":
    versions = f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    print(f"{versions}, {platform.system()}, {os.cpu_count()} cores; medians of {ROUNDS} rounds")
    with tempfile.TemporaryDirectory() as folder:
        met = side_by_side(Path(folder))
        trial_against_its_floor(Path(folder))
    library_suites()
    sys.exit(0 if met else 1)
