"""A process that waits for the main one to be killed, then ends its workers and removes its folder.

A worker can't do that itself, since the user's code may hang where no thread or handler gets to run.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress

from effectgate.launch import command_for
from effectgate.runner.workspace import remove

# It is nearly always dismissed, so it imports nothing until its pipe closes. The workers start sooner.
WAIT_THEN_RUN = """
import io, sys
sys.stdin = io.StringIO(sys.stdin.read())
sys.path[:], sys.argv[:] = filter(None, sys.path), sys.argv[1:]
import runpy
runpy.run_path(sys.argv[0], run_name="__main__")
"""


class Cleaner:
    def __init__(self, folder: str) -> None:
        python, *words = command_for(__name__)
        self.process = subprocess.Popen(
            [python, "-S", "-c", WAIT_THEN_RUN, *words, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def note(self, worker: int, is_running: bool) -> None:
        """An ended worker is noted too, since another process may get its id."""
        assert self.process.stdin
        with suppress(OSError):  # Ctrl-C on Windows has ended it, and the main process is cleaning up
            self.process.stdin.write(f"{worker} {is_running}\n".encode())

    def dismiss(self) -> None:
        with self.process:
            self.process.kill()


def kill(worker: int) -> None:
    """With every process that it has started."""
    with suppress(OSError):
        if sys.platform == "win32":
            os.kill(worker, signal.SIGTERM)
        else:
            os.killpg(worker, signal.SIGKILL)


def main() -> None:
    is_running = {int(worker): state == "True" for worker, state in map(str.split, sys.stdin)}
    for worker in is_running:
        if is_running[worker]:
            kill(worker)
    remove(sys.argv[1])
