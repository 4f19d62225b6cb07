"""A suite as values."""

from collections.abc import Mapping
from typing import NamedTuple

from effectgate.model.case import Json


class Function(NamedTuple):
    source: str  # an absolute path that ends in .py, or a module's name
    name: str
    label: str  # as the user wrote it


class Settings(NamedTuple):
    isolation_level: str | None
    pragmas: Mapping[str, str]


class Program(NamedTuple):
    """What a process needs in order to call the user's function."""

    function: Function
    receives: str  # "prepared" for the result of `before`
    connection: Function | Settings
    database: str
    allow: frozenset[str]
    folders: tuple[str, ...]  # the suite's and the working directory
    success: Function | Mapping[str, Json] | None
    before: Function | None = None
    outside: Mapping[str, Json] = {}  # by dotted name: what its stand-in returns
    interrupts: bool = False
    retried: bool = False
    is_watching: bool = False  # the call is a test's, and there is no suite to change


class Script(NamedTuple):
    statements: tuple[tuple[str, str], ...]  # where it stands, and its SQL


class ExistingDatabase(NamedTuple):
    path: str


class ExistingFolder(NamedTuple):
    path: str


Setup = Script | Function | ExistingDatabase | ExistingFolder
