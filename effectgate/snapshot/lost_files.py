"""Read which of the start's other files a call has lost."""

import json
import os
import re
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import suppress

from effectgate.snapshot import files, tables


def matches(path: str, pattern: str) -> bool:
    """Only * is special. fnmatch won't do, since it misreads a bracket in a file's name."""
    return re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), path, re.DOTALL) is not None


def lost(paths: Iterable[str], folder: str, start: str, is_named: Callable[[str], bool]) -> dict[str, str]:
    """The files that were deleted or rewritten. A file that no row names, such as a log, may be rewritten."""
    found = {}
    for path in paths:
        if not os.path.isfile(left := os.path.join(folder, path)):
            found[path] = "deleted"
        elif not files.same_bytes(left, os.path.join(start, path)) and is_named(os.path.basename(path)):
            found[path] = "rewritten"
    return found


def holds_name(database: sqlite3.Connection, source: tables.TableQuery, name: str) -> bool:
    """Whether some value is this file's name, or has it inside as a path or a JSON text would."""
    spellings = [name, json.dumps(name)[1:-1]]
    whole = re.compile(rf"(?<![\w.-])({'|'.join(map(re.escape, spellings))})(?![\w-]|\.\w)")
    for text in (f"CAST({tables.quote(column)} AS TEXT)" for column in source.table.columns):
        with suppress(UnicodeError):  # SQLite can't be given a name that is no Unicode
            sql = f"SELECT {text} FROM {source.sql} WHERE instr({text}, ?) OR instr({text}, ?)"
            if any(whole.search(value) for (value,) in database.execute(sql, spellings)):
                return True
    return False
