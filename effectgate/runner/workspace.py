"""The run's temporary folder. A write that fails there is never the fault of the user's code."""

import os
import tempfile
import time

from effectgate.model.errors import no_room
from effectgate.runner import folders

SPARE_BYTES = 2**18


def make() -> str:
    # tempfile would pass over a TMPDIR that is full or read-only, and copy the database somewhere else.
    named = os.environ.get("TMPDIR", "")
    try:
        return os.path.realpath(
            tempfile.mkdtemp(prefix="effectgate-", dir=named if os.path.isdir(named) else None)
        )
    except OSError as error:
        raise no_room(error) from None


def check_room(folder: str) -> None:
    """By writing, since the count of free bytes knows nothing of a quota or a limit on file size."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(SPARE_BYTES))
    except OSError as error:
        raise no_room(f"{error.strerror} in {os.path.dirname(folder)}") from None


def remove(folder: str) -> None:
    for attempts_left in reversed(range(50)):
        try:
            if os.path.exists(folder):
                folders.remove(folder)
            return
        except OSError:  # a process that was killed may hold or make a file for a moment longer
            if not attempts_left:
                raise
            time.sleep(0.1)
