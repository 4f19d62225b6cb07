"""The cost of `effectgate watch` on released projects' own tests, beside a plain run and version 3.4.0.

    python3 benchmarks/watch.py FOLDER [ROW ...]

FOLDER holds the unpacked source packages, and this interpreter has what their tests need: see
docs/performance.md. Version 3.4.0 comes from git. It exits 1 if a ratio is above its limit.
"""

import functools
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

KIT = Path(__file__).resolve().parent.parent
RELEASED = "5dd25ce"
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]


class Row(NamedTuple):
    folder: str
    tests: str
    limit: float  # on the CPU with one job, as a share of the released version's
    rounds: int = 1
    flags: str = ""  # that the released version lacks


ALLAUTH = "django_allauth-*/", "--ds tests.projects.account_only.settings tests/apps/account"
SQLITE_UTILS = " ".join(f"tests/test_cli_{name}.py" for name in ("insert", "bulk", "convert"))
ROWS = {
    "tutorial": Row("flask-*/examples/tutorial", "-p no:django -p no:asyncio", 0.6, rounds=5),
    "sqlite-utils": Row("sqlite_utils-*/", f"-p no:django -p no:asyncio {SQLITE_UTILS}", 0.5),
    "allauth": Row(*ALLAUTH, 0.5),
    "allauth-kills": Row(*ALLAUTH, 0.25, flags="--faults kill"),
}


@functools.cache
def timed(command: tuple[str, ...], folder: Path, tool: object, turn: int) -> tuple[float, float]:
    """Seconds on the clock, and of CPU in all its processes. Two rows share a run that is the same."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPATH": str(tool)}
    start, used = time.perf_counter(), os.times()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode not in ((0, 1) if tool else (0,)):
        sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
    cpu = os.times().children_user + os.times().children_system - used.children_user - used.children_system
    return time.perf_counter() - start, cpu


def is_within_its_limits(row: Row, folder: Path, released: str) -> bool:
    plain = (*PYTEST, *row.tests.split())

    def watch(flags: str) -> tuple[str, ...]:
        return (sys.executable, "-m", "effectgate", "watch", *flags.split(), "--", *plain)

    runs = {
        "plain": (plain, ""),
        "3.4.0, one job": (watch("--jobs 1"), released),
        "now, one job": (watch(f"--jobs 1 {row.flags}"), KIT),
        "now, default jobs": (watch(row.flags), KIT),
    }
    timed(plain, folder, "", -1)  # to fill the caches
    rounds = [[timed(command, folder, tool, n) for command, tool in runs.values()] for n in range(row.rounds)]
    clocks, cpus = zip(*([statistics.median(each) for each in zip(*times)] for times in zip(*rounds)))
    for name, clock, cpu in zip(runs, clocks, cpus):
        print(f"  {name:<20}{clock:7.2f} s, and {cpu:6.2f} s of CPU: {cpu / cpus[0]:4.1f} times plain")
    print(f"  CPU, now / 3.4.0    {cpus[2] / cpus[1]:7.2f}, at most {row.limit}", flush=True)
    return bool(cpus[2] <= row.limit * cpus[1])


if __name__ == "__main__":
    if len(sys.argv) < 2 or not ROWS.keys() >= set(sys.argv[2:]):
        sys.exit(f"{__doc__}\nThe rows are {', '.join(ROWS)}.")
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores")
    met = []
    with tempfile.TemporaryDirectory() as checkout:
        archive = subprocess.run(["git", "archive", RELEASED], cwd=KIT, capture_output=True, check=True)
        subprocess.run(["tar", "-x"], cwd=checkout, input=archive.stdout, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", f"{checkout}/effectgate"], check=True)
        for name in sys.argv[2:] or ROWS:
            print(f"{name}, as the median of {ROWS[name].rounds}")
            met.append(
                is_within_its_limits(ROWS[name], next(Path(sys.argv[1]).glob(ROWS[name].folder)), checkout)
            )
    sys.exit(not all(met))
