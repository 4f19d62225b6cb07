"""End workers and remove folders. `main` is the cleaner: a process that does so if the main one is killed.

A worker can't end itself then, since the user's code may hang where no thread or handler gets to run.
"""

import os
import signal
import sys
import time
from collections.abc import Collection
from contextlib import suppress

from effectgate.snapshot.files import is_link


def kill(worker: int) -> None:
    """Kill a worker, with every process that it has started."""
    with suppress(OSError):
        if sys.platform == "win32":
            os.kill(worker, signal.SIGTERM)
        else:
            os.killpg(worker, signal.SIGKILL)


def empty(folder: str, keep: Collection[str] = ()) -> None:
    for name in os.listdir(folder):
        if name not in keep:
            remove(os.path.join(folder, name))


def remove(path: str) -> None:
    """Remove a file or a folder, even if the user's code has made it read-only."""
    if is_link(path):
        os.unlink(path)
    elif os.path.isdir(path):
        os.chmod(path, 0o700)
        empty(path)
        os.rmdir(path)
    else:
        if sys.platform == "win32":  # elsewhere only the folder's permissions count
            os.chmod(path, 0o700)
        os.unlink(path)


def remove_patiently(folder: str) -> None:
    """A process that was just killed may hold or make a file for a moment longer."""
    for _ in range(50):
        with suppress(OSError):
            return remove(folder) if os.path.exists(folder) else None
        time.sleep(0.1)
    remove(folder)


def main() -> None:
    is_running = {int(worker): state == "True" for worker, state in map(str.split, sys.stdin)}
    for worker in is_running:
        if is_running[worker]:
            kill(worker)
    remove_patiently(sys.argv[1])
