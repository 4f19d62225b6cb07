"""Copy the start into the folder that a trial runs in."""

import os
import shutil

from effectgate.runner.cleanup import remove
from effectgate.snapshot.files import CHUNK, JOURNALS, is_link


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
            _overwrite(target, entry.path)
            shutil.copymode(entry.path, target)
    shutil.copymode(source, folder)


def _overwrite(target: str, source: str) -> None:
    """Write only what differs, or the next commit would have to sync the whole file."""
    with open(source, "rb") as original, open(target, "r+b" if os.path.exists(target) else "w+b") as file:
        while chunk := original.read(CHUNK):
            if file.read(len(chunk)) != chunk:
                file.seek(original.tell() - len(chunk))
                file.write(chunk)
        if file.read(1):
            file.truncate(original.tell())


def copy_database(source: str, target: str) -> bool:
    """Copy a user's database, and say whether it stayed unchanged meanwhile.

    We copy its bytes, because SQLite can rewrite a WAL database that it merely opens.
    """

    def stamps() -> list[tuple[str, int, int]]:
        present = [end for end in ("", *JOURNALS) if os.path.exists(source + end)]
        return [(e, os.stat(source + e).st_size, os.stat(source + e).st_mtime_ns) for e in present]

    before = stamps()
    for end, _, _ in before:
        _overwrite(target + end, source + end)
    return stamps() == before
