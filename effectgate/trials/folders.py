"""Copy and compare the folders that trials run in."""

import os
import sqlite3
from collections.abc import Collection
from contextlib import closing, suppress

CHUNK = 2**16
JOURNALS = ("-journal", "-wal")


def scratch_path() -> str:
    """Not tempfile, whose imports would cost each process as much as two trials."""
    temporary = os.environ.get("TMPDIR") or os.environ.get("TEMP") or "/tmp"
    return os.path.realpath(os.path.join(temporary, f"effectgate-{os.urandom(8).hex()}"))


def refill(folder: str, source: str) -> None:
    """Make `folder` equal to `source`. It is never replaced, since processes have it open."""
    os.makedirs(folder, exist_ok=True)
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


def files(folder: str, prefix: str = "") -> list[str]:
    """Regular files at any depth. A link may lead to the user's real data, so it is left out."""
    found = []
    for entry in os.scandir(folder):
        if entry.is_dir(follow_symlinks=False):
            found += files(entry.path, f"{prefix}{entry.name}/")
        elif entry.is_file(follow_symlinks=False):
            found.append(prefix + entry.name)
    return sorted(found)


def databases(folder: str) -> list[str]:
    def is_database(name: str) -> bool:
        with open(os.path.join(folder, name), "rb", buffering=0) as file:
            return file.read(16) == b"SQLite format 3\0"

    return [name for name in files(folder) if is_database(name)]


def same_bytes(one: str, other: str) -> bool:
    # Not filecmp, whose cache takes two writes within one tick of the file clock for one.
    try:
        with open(one, "rb") as first, open(other, "rb") as second:
            while (chunk := first.read(CHUNK)) == second.read(CHUNK):
                if not chunk:
                    return True
    except (FileNotFoundError, IsADirectoryError):
        pass
    return False


def same_folders(one: str, other: str) -> bool:
    def same(name: str) -> bool:
        paths = os.path.join(one, name), os.path.join(other, name)
        if any(map(os.path.islink, paths)):
            return all(map(os.path.islink, paths))
        return same_folders(*paths) if all(map(os.path.isdir, paths)) else same_bytes(*paths)

    return sorted(os.listdir(one)) == sorted(os.listdir(other)) and all(map(same, os.listdir(one)))


def same_databases(one: str, other: str) -> bool:
    """True only if the bytes prove it."""
    names = databases(one)
    return names == databases(other) and all(
        not has_journal(os.path.join(one, name))
        and same_bytes(os.path.join(one, name), os.path.join(other, name))
        for name in names
    )


def has_journal(database: str) -> bool:
    return any(os.path.isfile(database + end) and os.stat(database + end).st_size for end in JOURNALS)


def recover(folder: str) -> None:
    """Let SQLite undo what was not committed and fold in its WAL, as the next start would."""
    names = files(folder)
    for name in names:
        if any(name + end in names for end in JOURNALS):
            # Read-write, since mode=ro fails on a hot journal. The comparison reports any damage.
            connection = sqlite3.connect(os.path.join(folder, name), timeout=0)
            with closing(connection), suppress(sqlite3.DatabaseError):
                connection.execute("SELECT count(*) FROM sqlite_master")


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


def uri(path: str, query: str) -> str:
    escaped = "".join(f"%{byte:02x}" for byte in os.fsencode(os.path.abspath(path)))
    return f"file:{escaped}?{query}"
