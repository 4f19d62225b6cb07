"""Time the tests of Flask's tutorial, plain and under `effectgate watch`. It exits 1 above the limit.

Give it examples/tutorial from Flask's source package, and an interpreter that has Flask and pytest.
"""

import os
import platform
import statistics
import subprocess
import sys
import time
from pathlib import Path

KIT = Path(__file__).resolve().parent.parent
ROUNDS = 7
LIMIT = 5.0
PLAIN = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
COMMANDS = {"plain": PLAIN, "watched": [sys.executable, "-m", "effectgate", "watch", "--", *PLAIN]}


def timed(command: list[str], folder: str) -> tuple[float, float]:
    """Seconds on the clock, and of CPU in all its processes."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPATH": str(KIT)}
    start, used = time.perf_counter(), os.times()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
    cpu = os.times().children_user + os.times().children_system - used.children_user - used.children_system
    return time.perf_counter() - start, cpu


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores; medians of {ROUNDS} rounds")
    rounds = [
        {name: timed(words, sys.argv[1]) for name, words in COMMANDS.items()} for _ in range(1 + ROUNDS)
    ]
    medians = {}
    for name in COMMANDS:  # the first round fills the caches
        medians[name] = [statistics.median(each) for each in zip(*(times[name] for times in rounds[1:]))]
        print("{:<10}{:6.2f} s, and {:.2f} s of CPU".format(name, *medians[name]))
    clock, cpu = (watched / plain for plain, watched in zip(medians["plain"], medians["watched"]))
    print(f"{'ratio':<10}{clock:6.2f}, at most {LIMIT}; of CPU {cpu:.2f}")
    sys.exit(clock > LIMIT)
