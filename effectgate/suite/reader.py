"""Turn a suite file into checked, typed values."""

import io
import json
import os
import re
import sqlite3
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from typing import NamedTuple, NoReturn

from effectgate.values import (
    GATES,
    INDEX_SUFFIX,
    KIT,
    SCHEMA,
    USER_VERSION,
    CannotRun,
    Function,
    Json,
    Program,
    Script,
    Settings,
    Table,
)

FORMAT = 1
MAX_BYTES = 64 * 2**20
MAX_DEPTH = 100
DEFAULT_SUITE = os.path.join(KIT, "cases.json")
BUILT_IN = ("baseline", "corrected", "reject-all")
SUITE_KEYS = (
    *("format", "implementation", "setup", "database", "receives", "connection", "start"),
    *("success", "volatile", "ignore", "allow", "known", "cases"),
)
CASE_KEYS = ("id", "request", "seam", "response", "raises", "kind", "state")
# The gate that a case must get through before a known finding with this verdict counts as gone.
VERDICT_GATES = {
    "wrong-response": "response",
    "wrong-state": "effects",
    **dict.fromkeys(("torn", "lost", "applied", "left-open", "corrupt"), "faults"),
    "race": "races",
}
# SQLite passes over a value that it does not know, so a typo would go unseen.
PRAGMA_VALUES = {
    "foreign_keys": ("ON", "OFF", "TRUE", "FALSE", "YES", "NO", "1", "0"),
    "journal_mode": ("DELETE", "TRUNCATE", "PERSIST", "MEMORY", "WAL", "OFF"),
    "synchronous": ("OFF", "NORMAL", "FULL", "EXTRA", "0", "1", "2", "3"),
}
ANY_REPLY = object()

Tables = dict[str, list[list[object]]]


class Case(NamedTuple):
    id: str
    positive: bool
    request: dict[str, Json]
    seam: dict[str, Json]
    response: Json  # or ANY_REPLY
    raises: str | None
    state: Tables | None

    @property
    def arguments(self) -> dict[str, Json]:
        return self.request | self.seam


class Known(NamedTuple):
    case: str
    verdict: str
    reason: str
    gate: str


class Suite(NamedTuple):
    label: str
    program: Program
    setup: Script | Function | str  # a str is the path of an existing database
    start: Tables
    success: dict[str, Json] | None
    volatile: tuple[str, ...]
    ignore: tuple[str, ...]
    known: tuple[Known, ...]
    cases: tuple[Case, ...]


class Field:
    """A value in the suite, and the words that point the user to it."""

    def __init__(self, value: Json, file: str, path: str = "") -> None:
        self.value, self.file, self.path = value, file, path

    def __str__(self) -> str:
        return f"{self.file}: {self.path}" if self.path else self.file

    def refuse(self, problem: str) -> NoReturn:
        raise CannotRun(f"{self}: {problem}")

    def expect(self, holds: object, wanted: str) -> None:
        if not holds:
            self.refuse(f"must be {wanted}, not {json.dumps(self.value):.60}")

    def get(self, key: str, default: Json = None) -> "Field":
        path = f"{self.path}.{key}" if self.path else key
        return Field(self.value.get(key, default), self.file, path)

    def mapping(
        self, allowed: Collection[str] | None = None, required: Collection[str] = ()
    ) -> dict[str, Json]:
        self.expect(isinstance(self.value, dict), "an object in { }")
        for key in self.value:
            if allowed is not None and key not in allowed:
                self.refuse(f"unknown key {key!r}; {suggest(key, allowed)}")
        for key in required:
            if key not in self.value:
                self.refuse(f"the key {key!r} is missing; add it")
        return dict(self.value)

    def array(self) -> list["Field"]:
        self.expect(isinstance(self.value, list), "an array in [ ]")
        return [Field(item, self.file, f"{self.path}[{n}]") for n, item in enumerate(self.value)]

    def text(self) -> str:
        self.expect(isinstance(self.value, str) and self.value, "a string that is not empty")
        return str(self.value)

    def name(self) -> str:
        """Text that SQLite and the file system can take."""
        whole = not any(c == "\0" or "\ud800" <= c <= "\udfff" for c in self.text())
        self.expect(whole, "text without NUL or half a surrogate pair")
        return self.text()

    def choice(self, *choices: Json) -> Json:
        self.expect(self.value in choices, " or ".join(map(json.dumps, choices)))
        return self.value


def suggest(word: str, choices: Collection[str]) -> str:
    from difflib import get_close_matches  # slow to import, and only a mistake needs it

    close = get_close_matches(word, list(choices), 1)
    if close:
        return f"did you mean {close[0]!r}?"
    return f"choose from: {', '.join(list(choices)[:20])}" if choices else "there is none"


def load(path: str | None, implementation: str | None) -> Suite:
    """Read the suite at `path`, or the experiment's. An `implementation` overrides the file's."""
    label, path = ("cases.json", DEFAULT_SUITE) if path is None else (path, path)
    top = Field(_parse(path, label), label)
    top.mapping()
    version = top.get("format", FORMAT)
    version.expect(type(version.value) is int and version.value >= 1, f"the number {FORMAT}")
    if version.value > FORMAT:
        version.refuse(f"format {version.value} is newer than format {FORMAT}; upgrade effectgate")
    given = top.mapping(SUITE_KEYS, required=["cases"])
    folder = os.path.dirname(os.path.abspath(path))

    success = top.get("success").mapping() if "success" in given else None
    top.get("success").expect(success != {}, 'some keys and values, such as {"ok": true}')
    ignore = tuple(item.name() for item in top.get("ignore", []).array())
    cases = _cases(top.get("cases"), ignore)
    return Suite(
        label=label,
        program=_program(top, folder, implementation),
        setup=_setup(top.get("setup", []), folder),
        start=_tables(top.get("start", {}), ()),
        success=success,
        volatile=tuple(item.name() for item in top.get("volatile", []).array()),
        ignore=ignore,
        known=tuple(_known(item, cases) for item in top.get("known", []).array()),
        cases=cases,
    )


def select(suite: Suite, which: str) -> list[Case]:
    """The cases that --cases names, in the suite's order."""
    ids = [case.id for case in suite.cases]
    if which in ("all", "positive", "negative"):
        chosen = [c for c in suite.cases if which in ("all", ("negative", "positive")[c.positive])]
        if not chosen:
            raise CannotRun(f"--cases {which}: {suite.label} has no such case; nothing to check")
        return chosen
    wanted = [which] if which in ids else [part.strip() for part in which.split(",")]
    for name in wanted:
        if name not in ids:
            choices = ["all", "positive", "negative", *ids]
            raise CannotRun(f"--cases: no case {name!r} in {suite.label}; {suggest(name, choices)}")
    return [case for case in suite.cases if case.id in wanted]


def misnamed(suite: Suite, tables: Mapping[str, Sequence[Table]]) -> str | None:
    """The first name that fits no table or column. A typo must not weaken a check."""
    literals = {"start": suite.start}
    literals |= {f"cases[{n}].state": case.state or {} for n, case in enumerate(suite.cases)}
    columns = [f"{name}.{c}" for name in tables for shape in tables[name] for c in shape.columns]
    real = [name for name in tables if not name.endswith((SCHEMA, USER_VERSION, INDEX_SUFFIX))]
    for key, names, kind, known in [
        ("volatile", suite.volatile, "table.column", columns),
        ("ignore", suite.ignore, "table", real),
        *((key, tuple(literal), "table", real) for key, literal in literals.items()),
    ]:
        for name in names:
            if name not in known:
                return f"{suite.label}: {key}: there is no {kind} {name!r}; {suggest(name, known)}"
    for key, literal in literals.items():
        for name, rows in literal.items():
            shape = tables[name][0]
            shown = [c for c in shape.columns if shape.ordinary or c != "rowid"]
            for n, row in enumerate(rows):
                if len(row) != len(shown):
                    return (
                        f"{suite.label}: {key}.{name}[{n}]: has {len(row)} values; "
                        f"give one for each column: {', '.join(shown)}"
                    )
    return None


def _read(path: str, label: str, limit: int = -1) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(limit)
    except OSError as error:
        raise CannotRun(f"{label}: cannot be read: {error.strerror}; check the path") from None


def _parse(path: str, label: str) -> Json:
    def unique(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
        found: dict[str, Json] = {}
        for key, value in pairs:
            if key in found:
                raise ValueError(f"the key {key!r} is repeated in one object; keep one")
            found[key] = value
        return found

    def not_a_number(word: str) -> NoReturn:
        raise ValueError(f"{word} is not JSON; write a number or null")

    data = _read(path, label, MAX_BYTES + 1)
    try:
        if len(data) > MAX_BYTES:
            raise ValueError("larger than 64 MiB; split the suite, or move rows to a setup file")
        value = json.loads(data, object_pairs_hook=unique, parse_constant=not_a_number)
        level = [value]
        for _ in range(MAX_DEPTH):
            level = [inner for outer in level for inner in _members(outer)]
        if any(isinstance(item, (dict, list)) for item in level):
            raise RecursionError
    except json.JSONDecodeError as error:
        raise CannotRun(
            f"{label}: line {error.lineno}, column {error.colno}: {error.msg}; "
            "JSON takes straight double quotes, and no comments or trailing commas"
        ) from None
    except UnicodeDecodeError as error:
        raise _not_unicode(label, error) from None
    except RecursionError:
        raise CannotRun(f"{label}: nested more than {MAX_DEPTH} deep; flatten it") from None
    except ValueError as error:
        raise CannotRun(f"{label}: {error}") from None
    return value


def _members(value: Json) -> Collection[Json]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def _not_unicode(label: str, error: UnicodeDecodeError) -> CannotRun:
    line = error.object.count(b"\n", 0, error.start) + 1
    return CannotRun(f"{label}: line {line} is not valid {error.encoding}; save the file as UTF-8")


def _program(top: Field, folder: str, implementation: str | None) -> Program:
    if implementation is not None:
        function = _implementation(Field(implementation, "--implementation"), os.getcwd())
    elif "implementation" in top.value:
        function = _implementation(top.get("implementation"), folder)
    else:
        top.refuse(
            f"names no implementation; pass --implementation with {', '.join(BUILT_IN)} "
            'or FILE.py:FUNCTION, or add the key "implementation"'
        )
    receives = top.get("receives", "connection").choice("connection", "path", "nothing")
    if receives != "connection" and "connection" in top.value:
        top.get("connection").refuse(f'has no effect with "receives": "{receives}"; remove one')
    database = top.get("database", "app.db")
    bare = re.fullmatch(r"(?!\.+$)[^/\\:]{1,200}", database.name())
    database.expect(bare, 'a bare file name such as "app.db" (an existing database goes in setup)')
    allow = [item.choice("network", "subprocess", "files") for item in top.get("allow", []).array()]
    connection = _connection(top.get("connection", {}), folder)
    folders = (os.path.realpath(folder), os.path.realpath(os.getcwd()))
    return Program(function, receives, connection, database.value, frozenset(allow), folders)


def _implementation(field: Field, folder: str) -> Function:
    if field.value in BUILT_IN:
        name = "transfer_" + field.value.replace("-", "_")
        return Function(os.path.join(KIT, "transfer.py"), name, field.value)
    field.expect(":" in field.name(), f"{', '.join(BUILT_IN)}, FILE.py:FUNCTION or module:FUNCTION")
    return _function(field, folder)


def _function(field: Field, folder: str) -> Function:
    def dotted(text: str) -> bool:
        return all(part.isidentifier() for part in text.split("."))

    source, _, name = field.name().rpartition(":")
    well_formed = dotted(name) and (source.endswith(".py") or dotted(source))
    field.expect(well_formed, "FILE.py:FUNCTION or module:FUNCTION")
    if source.endswith(".py"):
        source = _existing(field, folder, source)
    return Function(source, name, field.value)


def _existing(field: Field, folder: str, name: str) -> str:
    path = os.path.realpath(os.path.join(folder, name))
    if not os.path.isfile(path):
        start = "the suite's folder" if field.path else "the working directory"
        field.refuse(f"there is no file {name!r}; this path starts at {start}")
    return path


def _connection(field: Field, folder: str) -> Function | Settings:
    if isinstance(field.value, str):
        return _function(field, folder)
    field.mapping(("isolation_level", "pragmas"))
    level = field.get("isolation_level", "").choice(None, "", "DEFERRED", "IMMEDIATE", "EXCLUSIVE")
    with closing(sqlite3.connect(":memory:")) as database:
        names = [name for (name,) in database.execute("PRAGMA pragma_list")]
    pragmas = {}
    for name in field.get("pragmas", {}).mapping(names or None):
        item = field.get("pragmas").get(name)
        item.expect(isinstance(item.value, (str, int)), "a string or a whole number")
        item.value = str(item.value).upper() if name in PRAGMA_VALUES else str(item.value)
        pragmas[name] = item.choice(*PRAGMA_VALUES[name]) if name in PRAGMA_VALUES else item.name()
    return Settings(level, pragmas)


def _setup(field: Field, folder: str) -> Script | Function | str:
    if isinstance(field.value, list):
        return Script([(str(i), sql) for i in field.array() for _, sql in _split(i.name())])
    forms = "a list of SQL statements, a .sql file, FILE.py:FUNCTION or a SQLite database"
    field.expect(isinstance(field.value, str), forms)
    name = field.name()
    if re.search(r":[\w.]+$", name) and not os.path.isfile(os.path.join(folder, name)):
        return _function(field, folder)
    field.expect(not re.match(r"\s*(CREATE|INSERT|PRAGMA)\s", name, re.IGNORECASE), forms)
    path = _existing(field, folder, name)
    if not name.lower().endswith(".sql"):
        field.expect(_read(path, name, 16) in (b"SQLite format 3\0", b""), forms)
        return path
    data = _read(path, name)
    try:
        text = io.StringIO(data.decode(json.detect_encoding(data)), newline=None).read()
    except UnicodeDecodeError as error:
        raise _not_unicode(name, error) from None
    if "\0" in text:
        field.refuse(f"{name} is not SQL text; a database's name must not end in .sql")
    return Script([(f"{name}: line {line}", sql) for line, sql in _split(text)])


def _split(script: str) -> Iterator[tuple[int, str]]:
    """Each statement and the line where it starts, so that an error can point to it."""
    start, line = 0, 1
    for end in re.finditer(r";|\Z", script):
        sql = script[start : end.end()]
        if not end[0] or sqlite3.complete_statement(sql):
            comments = re.match(r"(?:\s+|--[^\n]*|/\*.*?\*/)*", sql, re.DOTALL)
            yield line + (comments[0].count("\n") if comments else 0), sql
            start, line = end.end(), line + sql.count("\n")


def _cases(field: Field, ignore: Collection[str]) -> tuple[Case, ...]:
    cases: dict[str, Case] = {}
    for item in field.array():
        case = _case(item, ignore)
        if case.id in cases:
            item.get("id").refuse(f"{case.id!r} is repeated; give each case its own id")
        cases[case.id] = case
    if not any(case.positive for case in cases.values()):
        field.refuse("has no positive case, so code that refuses everything would pass; add one")
    return tuple(cases.values())


def _case(field: Field, ignore: Collection[str]) -> Case:
    given = field.mapping(CASE_KEYS, required=["id"])
    raises = field.get("raises").text() if "raises" in given else None
    kind = field.get("kind", "negative" if raises else "positive").choice("positive", "negative")
    if raises and "response" in given:
        field.refuse('has both "response" and "raises", and a call gives only one; remove one')
    if raises and kind == "positive":
        field.refuse('is positive and has "raises", which means failure; make it negative')
    request, seam = field.get("request", {}).mapping(), field.get("seam", {}).mapping()
    if both := sorted(request.keys() & seam.keys()):
        field.refuse(f'{both[0]!r} is in both "request" and "seam"; keep one')
    state = _tables(field.get("state"), ignore) if "state" in given else None
    response = given.get("response", ANY_REPLY)
    return Case(field.get("id").text(), kind == "positive", request, seam, response, raises, state)


def _tables(field: Field, ignore: Collection[str]) -> Tables:
    tables = {}
    for name in field.mapping():
        if name in ignore:
            field.get(name).refuse('is also under "ignore"; remove one')
        tables[name] = [[_cell(cell) for cell in row.array()] for row in field.get(name).array()]
    return tables


def _cell(field: Field) -> object:
    value = field.value
    if isinstance(value, dict) and list(value) == ["hex"]:
        digits = field.get("hex")
        pairs = isinstance(digits.value, str) and re.fullmatch("([0-9a-fA-F]{2})*", digits.value)
        digits.expect(pairs, 'pairs of hex digits such as "00ff"')
        return bytes.fromhex(digits.value)
    field.expect(not isinstance(value, bool), "1 or 0, which is how SQLite stores a boolean")
    field.expect(not isinstance(value, (dict, list)), 'null, a number, a string or {"hex": "00ff"}')
    return value


def _known(field: Field, cases: Collection[Case]) -> Known:
    field.mapping(("case", "verdict", "reason", "gate"), required=("case", "verdict", "reason"))
    ids, case = [case.id for case in cases], field.get("case").text()
    if case not in ids:
        field.get("case").refuse(f"there is no case {case!r}; {suggest(case, ids)}")
    verdict = field.get("verdict").choice(*VERDICT_GATES)
    gate = field.get("gate", VERDICT_GATES[verdict]).choice(*GATES)
    return Known(case, verdict, field.get("reason").text(), gate)
