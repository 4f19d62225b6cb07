"""Read the state that a folder was left in: its databases through new connections, and its lost files."""

import json
import os
import re
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import closing, suppress
from typing import NamedTuple

from effectgate.model.outcome import Remarks
from effectgate.model.state import Listing, Part, PartKind, State, Table, decode
from effectgate.model.words import Clock
from effectgate.redact import names, search
from effectgate.snapshot import files, tables
from effectgate.snapshot.diff import change_between

MAX_SECRETS = 100_000  # of one column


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


class Contents(NamedTuple):  # the files of a start
    databases: list[str]
    others: tuple[str, ...]
    heeded: list[str]  # the others that are not ignored


class StateReader:
    def __init__(self, database: str, volatile: Collection[str], ignore: Collection[str]) -> None:
        self.database, self.volatile, self.ignore = database, volatile, ignore
        self.remembered: dict[tuple[object, ...], State] = {}
        self.starts: dict[str, Contents] = {}
        self.named: dict[tuple[str, str], bool] = {}  # whether a start's rows hold a file's name
        self.began = time.time()

    def clock(self) -> Clock:
        return Clock(self.began, time.time(), time.localtime().tm_gmtoff)

    def wait_for_a_tick(self) -> None:
        time.sleep(1.02 - time.time() % 1)

    def wait_if_the_time_is_in(self, words: Iterable[str]) -> None:
        """Two quick runs may write the same second, which would then look like a constant.

        So wait for the next second if a word may be the current time, plus or minus some minutes or days.
        """
        clock = self.clock()
        moments = filter(None, map(clock.moment_of, words))
        if any(m.resolution == 1 and round(m.seconds) % 60 == int(clock.now) % 60 for m in moments):
            self.wait_for_a_tick()

    def state(self, folder: str, start: str, start_varies: bool = False) -> State:
        """How `folder` differs from `start`."""
        files.recover(folder)
        if start_varies or start not in self.starts:
            databases = files.databases(start)
            own = {name + end for name in (*databases, self.database) for end in files.SQLITES_OWN}
            others = tuple(path for path in files.regular_files(start) if path not in own)
            heeded = [path for path in others if not any(matches(path, n) for n in self.ignore)]
            self.starts[start] = Contents(databases, others, heeded)
        databases, others, heeded = self.starts[start]
        states = []
        for name in sorted({*files.databases(folder), *databases}):
            new, old = os.path.join(folder, name), os.path.join(start, name)
            # With a journal, the file alone does not hold the whole state.
            if any(os.path.isfile(new + end) and os.path.getsize(new + end) for end in files.JOURNALS):
                states.append(self._compare(name, new, old))
            elif not files.same_bytes(new, old):
                key = (name, files.fingerprint(new), files.fingerprint(old) if start_varies else ())
                if key not in self.remembered:
                    self.remembered[key] = self._compare(name, new, old)
                states.append(self.remembered[key])
        return State(
            changes={part: change for state in states for part, change in state.changes.items()},
            tables={part: table for state in states for part, table in state.tables.items()},
            damage=tuple(line for state in states for line in state.damage),
            unreadable=tuple(line for state in states for line in state.unreadable),
            notes=tuple(line for state in states for line in state.notes),
            lost_files=lost(heeded, folder, start, lambda name: self._is_named(name, start)),
            start_files=others,
        )

    def shapes(self, folder: str) -> dict[Part, Table]:
        found: dict[Part, Table] = {}
        for name in files.databases(folder):
            with closing(_open(os.path.join(folder, name))) as database:
                found |= {part: each.table for part, each in self._sources(database, "main", name).items()}
        return found

    def listings(self, folder: str, limits: Mapping[str, int]) -> dict[str, Listing]:
        """The first rows of each of these tables that exists, by the name that a suite gives it."""
        found = {}
        for file in files.databases(folder) if limits else ():
            with closing(_open(os.path.join(folder, file))) as database, suppress(sqlite3.DatabaseError):
                tables.stand_in_for_collations(database, "main")
                for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
                    if (spelled := str(Part(self._other(file), name))) in limits:
                        with suppress(sqlite3.DatabaseError, ValueError):
                            found[spelled] = tables.listing(database.cursor(), name, limits[spelled])
        return {spelled: found[spelled] for spelled in limits if spelled in found}

    def note_secrets(self, remarks: Remarks, folder: str, shapes: Mapping[Part, Table]) -> None:
        """Collect the values of secret columns, in ignored tables too: the code may read one, and show it."""
        for part, table in shapes.items():
            remarks.columns[str(part)] = table.columns
            for column in [name for name in table.columns if names.is_secret(name, part.name)]:
                sql = f"SELECT {tables.quote(column)} FROM {tables.quote(part.name)} LIMIT {MAX_SECRETS}"
                path = _read_only(os.path.join(folder, part.file or self.database))
                with closing(sqlite3.connect(path, uri=True)) as database, suppress(sqlite3.Error):
                    database.text_factory = bytes
                    values = [value for (value,) in database.execute(sql) if isinstance(value, bytes)]
                    remarks.secrets.update(*map(search.as_secrets, values))

    def _is_named(self, name: str, start: str) -> bool:
        def is_named_in(file: str) -> bool:
            with closing(sqlite3.connect(_read_only(os.path.join(start, file)), uri=True)) as database:
                database.text_factory = decode
                sources = self._sources(database, "main", file)
                heeded = [p for p in sources if p.kind is PartKind.TABLE and str(p) not in self.ignore]
                return any(holds_name(database, sources[part], name) for part in heeded)

        if (start, name) not in self.named:
            self.named[start, name] = any(map(is_named_in, self.starts[start].databases))
        return self.named[start, name]

    def _other(self, file: str) -> str | None:
        return None if file == self.database else file

    def _sources(self, database: sqlite3.Connection, schema: str, file: str) -> dict[Part, tables.TableQuery]:
        return tables.Schema(database, schema, self.volatile, self.ignore).sources(self._other(file))

    def _compare(self, file: str, new: str, old: str) -> State:
        try:
            damage, notes = _new_damage(file, new, old)
            with closing(_open(new)) as database:
                database.execute("ATTACH ? AS start", (_read_only(old),))
                before, after = (self._sources(database, schema, file) for schema in ("start", "main"))
                changes = {}
                for part in sorted(before | after, key=str):
                    if part.name_in_a_suite not in self.ignore:
                        change = change_between(database, before.get(part), after.get(part), self.clock())
                        if change.removed.total or change.added.total:
                            changes[part] = change
                return State(changes, {part: each.table for part, each in after.items()}, damage, notes=notes)
        except (sqlite3.Error, UnicodeError) as error:
            if type(error) is sqlite3.DatabaseError:  # malformed, or not a database any more
                return State({}, {}, damage=(f"{file}: {error}",))
            return State({}, {}, unreadable=(f"{file}: {error}",))


def _open(path: str) -> sqlite3.Connection:
    present = os.path.isfile(path) and not files.is_link(path)
    database = sqlite3.connect(files.uri(path, "mode=rw") if present else ":memory:", uri=True)
    database.text_factory = decode
    return database


def _read_only(path: str) -> str:
    return files.uri(path, "immutable=1") if os.path.isfile(path) else ":memory:"


def _new_damage(file: str, new: str, old: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The integrity problems that the start lacks, or else a note on why the check could not run."""

    def problems(connection: sqlite3.Connection) -> Counter[str]:
        rows = connection.execute("PRAGMA integrity_check(1000000)")
        return Counter(line for (text,) in rows for line in text.splitlines() if line != "ok")

    try:
        with closing(_open(new)) as database:  # a new one, since a stand-in collation would fail the check
            found = problems(database)
        if found:
            # SQLite skips CHECK constraints in a read-only file, so the start needs a copy.
            start = sqlite3.connect(_read_only(old), uri=True)
            with closing(start), closing(sqlite3.connect("")) as copy:
                start.backup(copy)
                found -= problems(copy)
    except sqlite3.OperationalError as error:
        return (), (f"integrity_check could not run on {file} ({error})",)
    return tuple(f"{file}: {line}" for line in list(found)[:10]), ()
