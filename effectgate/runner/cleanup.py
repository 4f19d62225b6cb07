"""Refill and remove folders, and end workers. `main` is the cleaner, which outlives a killed main process.

A worker can't end itself then, since the user's code may hang where no thread or handler gets to run.
"""

import os
import signal
import sys
import time
from collections.abc import Collection
from contextlib import suppress

from effectgate.snapshot.files import is_link, overwrite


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


def refill(folder: str, source: str) -> None:
    """Make `folder` equal to `source`. The folder itself stays, since processes have it open."""
    os.makedirs(folder, exist_ok=True)
    os.chmod(folder, 0o700)  # the last call may have changed that
    # SQLite makes its shared memory anew, and on Windows a live one can't be read.
    present = {entry.name: entry for entry in os.scandir(source)}
    shared_memory = {f"{name.removesuffix('-wal')}-shm" for name in present if name.endswith("-wal")}
    wanted = {name: entry for name, entry in present.items() if name not in shared_memory}
    for entry in list(os.scandir(folder)):
        original = wanted.get(entry.name)
        # A link must go, or the refill would write through it. On Windows, entry.stat() counts no links.
        is_shared = is_link(entry.path) or (entry.is_file() and os.stat(entry.path).st_nlink > 1)
        reusable = original and not is_link(original.path) and original.is_dir() == entry.is_dir()
        if is_shared or not reusable or not os.access(entry.path, os.R_OK | os.W_OK):
            remove(entry.path)
    for name, entry in wanted.items():
        target = os.path.join(folder, name)
        if is_link(entry.path):
            os.symlink(os.readlink(entry.path), target)
        elif entry.is_dir():
            refill(target, entry.path)
        elif entry.is_file():
            overwrite(target, entry.path)
            os.chmod(target, entry.stat().st_mode)
    os.chmod(folder, os.stat(source).st_mode)
