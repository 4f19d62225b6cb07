"""Copy the start into the folder that a trial runs in."""

import os
import shutil

from effectgate.runner.cleanup import remove
from effectgate.snapshot.files import is_link, overwrite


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
            shutil.copymode(entry.path, target)
    shutil.copymode(source, folder)
