"""Turn a suite file into checked, typed values."""

import io
import json
import os
import re
import sqlite3
from collections.abc import Collection
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, cast

from effectgate.launch import KIT
from effectgate.model.case import ANY_REPLY, Case, Expected, Json, Literals, Origin
from effectgate.model.faults import KINDS
from effectgate.model.policy import Known, Policy
from effectgate.model.program import Existing, Function, Program, Settings, Setup
from effectgate.model.state import Value, row_of
from effectgate.snapshot import files
from effectgate.suite.fields import Field, not_unicode, read_bytes, read_json, suggest
from effectgate.suite.known import FINDING_KEYS, entry_in
from effectgate.suite.sql_script import script_of, split

DEFAULT_SUITE = os.path.join(KIT, "cases.json")
BUILT_IN = ("baseline", "corrected", "reject-all")
SUITE_KEYS = (
    *("format", "implementation", "setup", "before", "database", "receives", "connection", "start"),
    *("success", "volatile", "ignore", "allow", "outside", "interrupts", "retried", "known", "cases"),
)
CASE_KEYS = ("id", "request", "seam", "response", "raises", "kind", "state")
# SQLite passes over a value that it does not know, so a typo would go unseen.
PRAGMA_VALUES = {
    "foreign_keys": ("ON", "OFF", "TRUE", "FALSE", "YES", "NO", "1", "0"),
    "journal_mode": ("DELETE", "TRUNCATE", "PERSIST", "MEMORY", "WAL", "OFF"),
    "synchronous": ("OFF", "NORMAL", "FULL", "EXTRA", "0", "1", "2", "3"),
}


class Suite(NamedTuple):
    label: str
    program: Program
    setup: Setup
    cases: tuple[Case, ...]
    policy: Policy


def load(path: str | None, implementation: str | None) -> Suite:
    """Read the suite at `path`, or the experiment's. An `implementation` overrides the file's."""
    label, path = ("cases.json", DEFAULT_SUITE) if path is None else (path, path)
    top = Field(read_json(path, label), label)
    top.mapping()
    top.check_format()
    top.mapping(SUITE_KEYS, required=["cases"])
    folder = os.path.dirname(os.path.abspath(path))

    ignore = tuple(item.name() for item in top.get("ignore", []).array())
    cases = _cases(top.get("cases"), ignore)
    program, setup = _program(top, folder, implementation), _setup(top.get("setup", []), folder)
    top.get("retried", False).flag()
    faults = [kind for kind in KINDS if kind.key is None or top.value.get(kind.key)]
    start, success = _tables(top.get("start", {}), ()), top.value.get("success")
    volatile = tuple(item.name() for item in top.get("volatile", []).array())
    known = tuple(_known(item, cases) for item in top.get("known", []).array())
    policy = Policy(
        faults=faults, start=start, volatile=volatile, ignore=ignore, known=known, success=success
    )
    origin = Origin(program.function.label)
    return Suite(label, program, setup, tuple(case._replace(origin=origin) for case in cases), policy)


def _program(top: Field, folder: str, implementation: str | None) -> Program:
    if implementation is not None:
        function = _implementation(Field(implementation, "--implementation"), os.getcwd())
    elif "implementation" in top.value:
        function = _implementation(top.get("implementation"), folder)
    else:
        remedy = f"pass --implementation with {', '.join(BUILT_IN)} or FILE.py:FUNCTION"
        top.refuse(f'names no implementation; {remedy}, or add the key "implementation"')
    receives = top.get("receives", "connection").choice("connection", "path", "nothing")
    before = _function(top.get("before"), folder) if "before" in top.value else None
    if before and "receives" not in top.value:
        receives = "prepared"
        if "connection" in top.value:
            remedy = 'remove one, or add "receives": "connection"'
            top.get("connection").refuse(f'has no effect with "before"; {remedy}')
    if receives != "connection" and "connection" in top.value:
        top.get("connection").refuse(f'has no effect with "receives": "{receives}"; remove one')
    database = top.get("database", "app.db")
    bare = re.fullmatch(r"(?!\.+$)[^/\\:]{1,200}", database.name())
    database.expect(bare, 'a bare file name such as "app.db" (an existing database goes in setup)')
    allow = [item.choice("network", "subprocess", "files") for item in top.get("allow", []).array()]
    connection = _connection(top.get("connection", {}), folder)
    folders = (os.path.realpath(folder), os.path.realpath(os.getcwd()))
    success = _success(top.get("success"), folder) if "success" in top.value else None
    outside, interrupts = _outside(top.get("outside", {})), top.get("interrupts", False).flag()
    how = receives, connection, database.value, frozenset(allow)
    return Program(function, folders, *how, success, before, outside, interrupts)


def _outside(field: Field) -> dict[str, Json]:
    form = 'names with what each returns, such as {"shop.send_mail": null}'
    field.expect(isinstance(field.value, dict), form)
    for name in field.value:
        if "." not in name or not _is_dotted(name):
            field.refuse(f'{name!r} must be a module and a name in it, with dots only, like "shop.send_mail"')
    return field.mapping()


def _is_dotted(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))


def _success(field: Field, folder: str) -> Function | dict[str, Json]:
    if isinstance(field.value, str) and ":" in field.value:
        return _function(field, folder)
    forms = 'some keys and values, such as {"ok": true}, or FILE.py:FUNCTION'
    field.expect(isinstance(field.value, dict) and field.value, forms)
    return field.mapping()


def _implementation(field: Field, folder: str) -> Function:
    if field.value in BUILT_IN:
        name = "transfer_" + field.value.replace("-", "_")
        return Function(os.path.join(KIT, "transfer.py"), name, field.value)
    field.expect(":" in field.name(), f"{', '.join(BUILT_IN)}, FILE.py:FUNCTION or module:FUNCTION")
    return _function(field, folder)


def _function(field: Field, folder: str) -> Function:
    source, _, name = field.name().rpartition(":")
    well_formed = _is_dotted(name) and (source.endswith(".py") or _is_dotted(source))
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


def _setup(field: Field, folder: str) -> Setup:
    if isinstance(field.value, list):
        return script_of((str(item), sql) for item in field.array() for _, sql in split(_sql(item, folder)))
    forms = "a list of SQL statements, a .sql file, FILE.py:FUNCTION or a SQLite database"
    field.expect(isinstance(field.value, str), forms)
    name = field.name()
    if re.search(r":[\w.]+$", name) and not os.path.isfile(os.path.join(folder, name)):
        return _function(field, folder)
    field.expect(not re.match(r"\s*(CREATE|INSERT|PRAGMA)\s", name, re.IGNORECASE), forms)
    if os.path.isdir(path := os.path.realpath(os.path.join(folder, name))):
        holds_the_suite = Path(folder).resolve().is_relative_to(path)
        wanted = "a folder that holds a database and not this suite, as --keep saves one"
        field.expect(not holds_the_suite and files.databases(path), wanted)
        return Existing(path)
    path = _existing(field, folder, name)
    if not name.lower().endswith(".sql"):
        field.expect(read_bytes(path, name, len(files.HEADER)) in (files.HEADER, b""), forms)
        return Existing(path)
    data = read_bytes(path, name)
    try:
        text = io.StringIO(data.decode(json.detect_encoding(data)), newline=None).read()
    except UnicodeDecodeError as error:
        raise not_unicode(name, error) from None
    if "\0" in text:
        field.refuse(f"{name} is not SQL text; a database's name must not end in .sql")
    return script_of((f"{name}: line {line}", sql) for line, sql in split(text))


def _sql(item: Field, folder: str) -> str:
    text = item.name()
    looks_like_a_file = re.fullmatch(r"[^\s;]+\.(sql|db|sqlite3?|py:[\w.]+)", text)
    if looks_like_a_file or os.path.isfile(os.path.join(folder, text)):
        remedy = f'write "setup": {json.dumps(text)}, and join several files into one'
        item.refuse(f"{text!r} names a file, and a list holds only SQL; {remedy}")
    return text


def _cases(field: Field, ignore: Collection[str]) -> tuple[Case, ...]:
    cases: dict[str, Case] = {}
    for item in field.array():
        case = _case(item, ignore)
        if case.id in cases:
            item.get("id").refuse(f"{case.id!r} is repeated; give each case its own id")
        cases[case.id] = case
    if not any(case.positive for case in cases.values()):
        field.refuse("has no positive case, so code that rejects everything would pass; add one")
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
    expects = Expected.ACCEPTED if kind == "positive" else Expected.REJECTED
    return Case(field.get("id").text(), expects, Origin(), request, seam, response, raises, state)


def _tables(field: Field, ignore: Collection[str]) -> Literals:
    tables = {}
    for name in field.mapping():
        if name in ignore:
            field.get(name).refuse('is also under "ignore"; remove one')
        tables[name] = tuple(row_of(map(_value, row.array())) for row in field.get(name).array())
    return tables


def _value(field: Field) -> Value:
    value = field.value
    if isinstance(value, dict) and list(value) == ["hex"]:
        digits = field.get("hex")
        pairs = isinstance(digits.value, str) and re.fullmatch("([0-9a-fA-F]{2})*", digits.value)
        digits.expect(pairs, 'pairs of hex digits such as "00ff"')
        return bytes.fromhex(digits.value)
    field.expect(not isinstance(value, bool), "1 or 0, which is how SQLite stores a boolean")
    field.expect(not isinstance(value, (dict, list)), 'null, a number, a string or {"hex": "00ff"}')
    return cast(Value, value)


def _known(field: Field, cases: Collection[Case]) -> Known:
    field.mapping(("case", *FINDING_KEYS), required=("case", "verdict"))
    ids, case = [case.id for case in cases], field.get("case").text()
    if case not in ids:
        field.get("case").refuse(f"there is no case {case!r}; {suggest(case, ids)}")
    return entry_in(field, case, field.get("reason", "the suite lists it as known").text())
