"""Find the databases in a folder, and copy and compare files by their bytes."""

import os
import sqlite3
from contextlib import closing, suppress
from io import BufferedRandom, FileIO
from os import access, stat  # under watch, the tests may mock those in `os`, and `open`
from urllib.parse import quote

CHUNK = 2**16
HEADER = b"SQLite format 3\0"
JOURNALS = ("-journal", "-wal")
SQLITES_OWN = ("", *JOURNALS, "-shm")  # how the names of a database's files end


def is_link(path: str) -> bool:
    """A symbolic link, or a junction on Windows, which os.path.islink takes for a plain folder."""
    try:
        return bool(os.readlink(path))
    except (OSError, ValueError):
        return False


def relative(path: str, base: str) -> str:
    """A relative path with slashes on every system, as reports and suite files spell it."""
    return os.path.relpath(path, base).replace(os.sep, "/")


def regular_files(folder: str, prefix: str = "") -> list[str]:
    """Regular files at any depth. A link may lead to the user's real data, so it is left out."""
    found = []
    for entry in os.scandir(folder):
        if entry.is_dir() and not is_link(entry.path):
            found += regular_files(entry.path, f"{prefix}{entry.name}/")
        elif entry.is_file(follow_symlinks=False):
            found.append(prefix + entry.name)
    return sorted(found)


def databases(folder: str) -> list[str]:
    def is_database(name: str) -> bool:
        with open(os.path.join(folder, name), "rb", buffering=0) as file:
            return file.read(len(HEADER)) == HEADER

    return [name for name in regular_files(folder) if is_database(name)]


def fingerprint(path: str) -> tuple[int, ...]:
    """Python's own 64-bit hash of each chunk, which is valid only within this process."""
    with suppress(FileNotFoundError, IsADirectoryError), open(path, "rb") as file:
        return tuple(map(hash, iter(lambda: file.read(CHUNK), b"")))
    return ()


def same_bytes(one: str, other: str) -> bool:
    # filecmp won't do: its cache misses a second write within one tick of the file system's clock.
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
        if any(map(is_link, paths)):
            return all(map(is_link, paths))
        return same_folders(*paths) if all(map(os.path.isdir, paths)) else same_bytes(*paths)

    return sorted(os.listdir(one)) == sorted(os.listdir(other)) and all(map(same, os.listdir(one)))


def exists(path: str) -> bool:
    return access(path, os.F_OK)


def overwrite(target: str, source: str) -> None:
    """Write only what differs, or the next commit would have to sync the whole file."""
    with FileIO(source) as original, BufferedRandom(FileIO(target, "r+" if exists(target) else "w+")) as file:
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
        present = [end for end in ("", *JOURNALS) if exists(source + end)]
        return [(end, stat(source + end).st_size, stat(source + end).st_mtime_ns) for end in present]

    before = stamps()
    for end, _, _ in before:
        overwrite(target + end, source + end)
    return stamps() == before


def recover(folder: str) -> None:
    """Let SQLite undo what was not committed and fold in its WAL, as the next start would."""
    names = regular_files(folder)
    for name in names:
        if any(name + end in names for end in JOURNALS):
            # Read-write, since mode=ro fails on a hot journal. The comparison reports any damage.
            connection = sqlite3.connect(os.path.join(folder, name), timeout=0)
            with closing(connection), suppress(sqlite3.DatabaseError):
                connection.execute("SELECT count(*) FROM sqlite_master")


def uri(path: str, query: str) -> str:
    return f"file:{quote(os.fsencode(os.path.abspath(path)), safe='')}?{query}"


def is_within(path: str, folder: str) -> bool:
    path = path.removeprefix("\\\\?\\")  # Windows' spelling for a long path
    return (os.path.normcase(path) + os.sep).startswith(os.path.normcase(os.path.join(folder, "")))
