"""Find the values that stand under a secret name: in fields, in rows, and inside a text such as SQL."""

import json
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from io import BytesIO
from itertools import chain, pairwise, repeat
from types import FunctionType, ModuleType
from typing import Any
from urllib.parse import unquote, unquote_plus

from effectgate.state.secret_names import is_secret
from effectgate.state.tables import decode
from effectgate.state.values import CUT, Cell, Part

MIN_LENGTH = 8
A_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T][\d:.+Z-]+)?")  # as in a column password_changed
A_SCHEME = re.compile(r"(?i)^(bearer|token|basic) ")

# A literal of SQL, Python or JSON. It has no closing mark if the text was shortened inside it.
END = re.escape(CUT) + "$"
QUOTED = rf"""[xXb]?'[^']*?(?:''[^']*?)*(?:'(?!')|{END})|"[^"\\]*?(?:\\.[^"\\]*?)*(?:"|{END})"""
NAME = r"""(?<![\w-])(?:(?P<within>\w+)["`\]]?\.["`\[]?)?(?P<name>[\w-]+)["'`\]]?"""
IS = r"\s*(?:[:=]|[=!]=|<>|(?:IS|LIKE|IN)\b)\s*"
# token = 'abc', "token": "abc", and token IN ('abc', 'def')
BEFORE_LITERALS = re.compile(rf"(?si){NAME}(?={IS}(?P<literals>{QUOTED}|[(\[]\s*(?:(?:{QUOTED})[,\s]*)+))")
# ?token=abc, --token abc, and a cookie
IN_A_QUERY = re.compile(r"""(?:^|[?&#]|; |(--))([\w.%\[\]-]+)(?(1)[= ]|=)([^\s&;#'"]+)""")
# A part of a multipart body, and an input of an HTML form
IN_A_FORM = re.compile(r'\bname="([^"]+)"(?:\r\n\r\n(.*?)\r\n--|[^<>]*? value="([^"]*))', re.DOTALL)
IN_A_URL = re.compile(r"://[^\s/:@]*:([^\s/@]+)@")
INSERT = re.compile(r"(?is)\bINTO\s+(?:\S+\.)?([^\s(]+)\s*(?:\(([^()]*)\))?\s*(?:VALUES\s*\(|SELECT\b)")
SQL_PIECE = re.compile(rf"(?s){QUOTED}|[(),]")

Columns = Mapping[str, Sequence[str]]  # by table


def secrets_in(value: object, columns: Columns | None = None, objects: int = 0) -> set[str]:
    """`objects` is how deep to look into the attributes of objects. No code of theirs is run."""
    found, seen, columns = set(), set(), columns or {}
    for name, within, text in _texts(value, columns, objects):
        pairs = [(name, within, text)]
        if text not in seen:
            seen.add(text)
            pairs += [*_fields_of(text), *_inserted_by(text, columns)]
        found |= {secret for each in pairs if is_secret(*each[:2]) for secret in as_secrets(each[2])}
    return found


def as_secrets(value: str | bytes) -> set[str]:
    """The value, unless it can't be one. A header's is also one without its first word."""
    text = decode(value) if isinstance(value, bytes) else value
    texts = [text, A_SCHEME.sub("", text)]
    return {each for each in texts if len(each) >= MIN_LENGTH and not A_DATE.fullmatch(each)}


def _texts(root: object, columns: Columns, objects: int) -> Iterator[tuple[str, str, str]]:
    """Each text inside, with its name and with the name of what holds it."""
    queue: deque[tuple[str, str, Any, int]] = deque([("", "", root, objects)])
    seen: dict[tuple[str, int], object] = {}  # it holds them, so that no id is used twice
    while queue:
        name, within, value, depth = queue.popleft()
        kind = type(value)  # isinstance would wake a lazy object
        if kind is BytesIO and not value.closed:
            value, kind = value.getvalue(), bytes
        if issubclass(kind, (str, bytes)):
            if len(value) >= MIN_LENGTH:
                yield name, within, _as_text(value)
        elif (name, id(value)) not in seen:
            seen[name, id(value)] = value
            if issubclass(kind, (dict, list, tuple, set, frozenset)):
                queue.extend((*member, depth) for member in _members(name, within, value, columns))
            elif depth and not issubclass(kind, (type, ModuleType, FunctionType)):
                with suppress(Exception):  # it has no attributes of its own
                    queue.append((name, within, object.__getattribute__(value, "__dict__"), depth - 1))


def _members(name: str, within: str, value: Any, columns: Columns) -> Iterable[tuple[str, str, object]]:
    if isinstance(value, dict):
        members = [(_as_text(key), name, item) for key, item in dict.items(value)]
        if "name" in dict.keys(value) and "value" in dict.keys(value):  # such as a field of a form
            members.append((_as_text(dict.get(value, "name")), name, dict.get(value, "value")))
        return members
    base = next(kind for kind in (list, tuple, set, frozenset) if isinstance(value, kind))
    items = list(base.__iter__(value))
    if items and all(type(item) is Cell for item in items):  # a row, of the table that `name` names
        its_columns = chain(columns.get(name, ()), repeat(""))
        return [(column, name, cell.value) for column, cell in zip(its_columns, items)]
    members = [(name, within, item) for item in items]
    if type(value) is tuple and items and type(items[0]) is bytes:  # a header, as ASGI and httpx keep it
        members.append((_as_text(items[0]), name, items[-1]))
    fields = getattr(type(value), "_fields", ())
    members += [(field, name, item) for field, item in zip(fields, items) if type(item) in (str, bytes)]
    flags = [(flag, word) for flag, word in pairwise(items) if type(flag) is str and flag[:2] == "--"]
    return members + [(flag, name, word) for flag, word in flags if "=" not in flag]


def _as_text(value: object) -> str:
    if issubclass(type(value), bytes):
        return decode(value)  # type: ignore[arg-type]
    return str.__str__(value) if issubclass(type(value), str) else str(value) if type(value) is Part else ""


def _fields_of(text: str) -> Iterator[tuple[str, str, str]]:
    for found in BEFORE_LITERALS.finditer(text):
        for literal in re.findall(f"(?s){QUOTED}", found["literals"]):
            yield found["name"], found["within"] or "", _value_of(literal)
    yield from ((name, "", unquote_plus(value)) for _, name, value in IN_A_QUERY.findall(text))
    yield from ((name, "", part or value) for name, part, value in IN_A_FORM.findall(text))
    yield from (("password", "", unquote(value)) for value in IN_A_URL.findall(text))


def _inserted_by(sql: str, columns: Columns) -> Iterator[tuple[str, str, str]]:
    """A row that is rolled back shows in no state."""
    if not (found := INSERT.search(sql)):
        return
    table, *listed = (name.strip(" \t\n\"'`[]") for name in [found[1], *(found[2] or "").split(",")])
    names, index, depth = listed if found[2] else columns.get(table, ()), 0, 1
    for piece in SQL_PIECE.findall(sql, found.end()):
        if piece in "()":
            depth += 1 if piece == "(" else -1
            index *= depth > 0  # the next row starts over
        elif piece == ",":
            index += depth == 1
        elif depth > 0 and index < len(names):
            yield names[index], table, _value_of(piece)


def _value_of(literal: str) -> str:
    mark = literal.lstrip("xXb")[0]
    prefix, _, inside = literal.partition(mark)
    inside = inside.removesuffix(CUT) if inside.endswith(CUT) else inside[:-1]
    with suppress(ValueError):
        if prefix in ("x", "X"):
            return decode(bytes.fromhex(inside))
        if mark == '"':
            return str(json.loads(f'"{inside}"'))
    return inside.replace("''", "'")
