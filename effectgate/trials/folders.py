"""Fill and empty the folders that trials run in."""

import os
import shutil
from collections.abc import Collection

from effectgate.state.files import CHUNK, JOURNALS


def refill(folder: str, source: str) -> None:
    """Make `folder` equal to `source`. It is never replaced, since processes have it open."""
    os.makedirs(folder, exist_ok=True)
    os.chmod(folder, 0o700)  # the last call may have changed that
    wanted = {entry.name: entry for entry in os.scandir(source)}
    for entry in list(os.scandir(folder)):
        original = wanted.get(entry.name)
        # A link must go, or the refill would write through it.
        is_link = entry.is_symlink() or (entry.is_file() and entry.stat().st_nlink > 1)
        reusable = original and not original.is_symlink() and original.is_dir() == entry.is_dir()
        if is_link or not reusable or not os.access(entry.path, os.R_OK | os.W_OK):
            remove(entry.path)
    for name, entry in wanted.items():
        target = os.path.join(folder, name)
        if entry.is_symlink():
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


def empty(folder: str, keep: Collection[str] = ()) -> None:
    for name in os.listdir(folder):
        if name not in keep:
            remove(os.path.join(folder, name))


def remove(path: str) -> None:
    if os.path.islink(path) or not os.path.isdir(path):
        os.unlink(path)
    else:
        os.chmod(path, 0o700)  # the user's code may have made it read-only
        empty(path)
        os.rmdir(path)


def copy_database(source: str, target: str) -> bool:
    """Copy a user's database, and say whether it held still meanwhile.

    By bytes, because SQLite can rewrite a WAL database that it merely opens.
    """

    def stamps() -> list[tuple[str, int, int]]:
        present = [end for end in ("", *JOURNALS) if os.path.exists(source + end)]
        return [(e, os.stat(source + e).st_size, os.stat(source + e).st_mtime_ns) for e in present]

    before = stamps()
    for end, _, _ in before:
        _overwrite(target + end, source + end)
    return stamps() == before
