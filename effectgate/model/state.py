"""A state as values: its parts, their rows, and how they differ from the start."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Set
from enum import Enum, auto
from typing import NamedTuple

MAX_LISTED_ROWS = 1000
MAX_VALUE_LENGTH = 100_000
CUT = " ..."  # ends a text that was shortened
SCHEMA_TABLE = "sqlite_master"
TYPE_NAMES = {type(None): "null", int: "integer", float: "real", str: "text", bytes: "blob"}

Value = int | float | str | bytes | None


def shortened(text: str, width: int = 300) -> str:
    return text if len(text) <= width else text[: width - len(CUT)].rstrip() + CUT


def steady(table: str) -> str:
    """A table's name under watch, without what may differ between runs: its file, and a random suffix."""
    bare = re.sub(r"^.*~[0-9a-f]{8}:", "", table)
    return re.sub(r"[0-9a-f]{8,}|(?<=_)[0-9a-f]*\d[0-9a-f]*(?![a-z0-9])", "#", bare)


class Long(NamedTuple):  # stands for a text or a blob that is too long to keep
    length: int
    sha256: str

    @classmethod
    def of(cls, value: str | bytes) -> "Long":
        data = value.encode("utf-8", "surrogatepass") if isinstance(value, str) else value
        return cls(len(value), hashlib.sha256(data).hexdigest())


class Cell(NamedTuple):  # a value with its type, since Python takes 1 and 1.0 for equal
    type: str
    value: Value | Long

    def blurred(self) -> "Cell":
        """Keep only the type, and whether the value is NULL or empty."""
        return self if self.value in (None, "", b"") else Cell(self.type, None)


Row = tuple[Cell, ...]


def row_of(values: Iterable[Value]) -> Row:
    return tuple(Cell(TYPE_NAMES[type(value)], _or_its_digest(value)) for value in values)


def _or_its_digest(value: Value) -> Value | Long:
    return Long.of(value) if isinstance(value, (str, bytes)) and len(value) > MAX_VALUE_LENGTH else value


class Listing(NamedTuple):
    total: int
    rows: tuple[Row, ...]  # the first ones, if there are many


class PartKind(Enum):
    TABLE = auto()
    SEARCH_INDEX = auto()  # the words of a full-text table that holds no content
    SCHEMA = auto()
    USER_VERSION = auto()


class Part(NamedTuple):  # one piece of the state that is compared by itself
    file: str | None  # None for the suite's own database
    name: str  # of the table that a statement writes to in order to change this part
    kind: PartKind = PartKind.TABLE

    def __str__(self) -> str:
        """As reports and suite files spell it. The spelling is compared, and never taken apart."""
        special = {PartKind.SEARCH_INDEX: f"{self.name} (index)", PartKind.USER_VERSION: "(user_version)"}
        name = special.get(self.kind, self.name)
        return name if self.file is None else f"{self.file}:{name}"

    @property
    def name_in_a_suite(self) -> str:
        """What a suite says of a full-text table goes for its index too."""
        return str(Part(self.file, self.name) if self.kind is PartKind.SEARCH_INDEX else self)


class Table(NamedTuple):  # the shape of a part
    columns: tuple[str, ...]
    primary_key: tuple[int, ...] = ()
    volatile: tuple[int, ...] = ()  # as the suite says
    clocked: tuple[int, ...] = ()  # they default to the current time
    ordinary: bool = False  # a real table that changes only when a statement names it

    def key_of(self, row: Row) -> Row:
        """Empty if there is no primary key, or if the row is of the table before it was altered."""
        return tuple(row[n] for n in self.primary_key) if len(row) == len(self.columns) else ()


class Change(NamedTuple):
    table: Table
    removed: Listing
    added: Listing
    digest: int  # of all the rows, listed or not

    @property
    def sides(self) -> tuple[Listing, Listing]:
        return self.removed, self.added

    @property
    def is_listed(self) -> bool:
        """Whether every row was kept. If not, only the digest can be compared."""
        return max(self.removed.total, self.added.total) <= MAX_LISTED_ROWS

    @property
    def updates(self) -> list[tuple[Row, Row]]:
        """The old and the new values of each row that was removed and added under one primary key."""
        olds = {key: row for row in self.removed.rows if (key := self.table.key_of(row))}
        return [(old, new) for new in self.added.rows if (old := olds.pop(self.table.key_of(new), None))]

    @property
    def updated_columns(self) -> frozenset[str]:
        """With no primary key to go by, the rows are paired in their order."""
        pairs = self.updates if self.table.primary_key else zip(self.removed.rows, self.added.rows)
        return frozenset(name for pair in pairs for name, a, b in zip(self.table.columns, *pair) if a != b)


StateKey = frozenset[tuple[Part, int]]


class State(NamedTuple):
    """A folder, as a difference from the start. `changes` are those of its databases."""

    changes: Mapping[Part, Change]
    tables: Mapping[Part, Table]  # of the files that differ
    damage: tuple[str, ...] = ()
    unreadable: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    lost_files: Mapping[str, str] = {}  # by path: "deleted" or "rewritten"
    start_files: tuple[str, ...] = ()  # every file of the start that is no database, even if ignored

    @property
    def changed(self) -> frozenset[str]:
        """The parts that differ from the start, as reports and suite files spell them."""
        return frozenset(map(str, self.changes))

    @property
    def key(self) -> StateKey:
        """Equal for equal states, and empty for the start. `Masks.key` allows for values that vary."""
        return frozenset((part, change.digest) for part, change in self.changes.items())

    @property
    def has_only_new_tables(self) -> bool:
        """Whether tables were made, with no row in them, and nothing else changed but `user_version`."""
        schemas = [change for part, change in self.changes.items() if part.kind is PartKind.SCHEMA]
        is_rowless = all(part.name == SCHEMA_TABLE for part in self.changes)
        kinds = {row[0].value for change in schemas for row in change.added.rows}
        return is_rowless and "table" in kinds and not any(change.removed.total for change in schemas)

    def without(self, parts: Set[Part]) -> "State":
        return self._replace(changes={p: change for p, change in self.changes.items() if p not in parts})


UNCHANGED = State({}, {})


def decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")  # invalid UTF-8 is a value like any other
