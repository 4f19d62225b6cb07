"""What a worker needs in order to set a database up and call the user's function."""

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
    function: Function
    folders: tuple[str, ...]  # the suite's folder and the working directory
    receives: str = "nothing"  # as in a suite, or "prepared" for the result of `before`
    connection: Function | Settings = Settings(None, {})
    database: str = ""
    allow: frozenset[str] = frozenset()
    success: Function | Mapping[str, Json] | None = None
    before: Function | None = None
    outside: Mapping[str, Json] = {}  # by dotted name: what the stand-in returns
    interrupts: bool = False


class Script(NamedTuple):
    statements: tuple[tuple[str, str], ...]  # each statement's place in the suite, and its SQL


class Existing(NamedTuple):
    path: str  # of a database, or of a folder that --keep has saved


Setup = Script | Function | Existing
