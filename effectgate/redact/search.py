"""Find the values that stand under a secret name: in fields, in rows, and inside texts."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from itertools import chain, islice, pairwise, repeat
from types import FunctionType, ModuleType
from typing import Any

from effectgate.model.state import Cell, Part, decode
from effectgate.redact import names

MIN_LENGTH = 8
# A call's arguments may be huge, and they are searched within its time limit.
MAX_SEARCHED_LENGTH, MAX_ITEMS_OF_ONE, MAX_ITEMS_IN_ALL = 2**20, 1000, 100_000
A_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T][\d:.+Z-]+)?")  # as in a column password_changed
A_SCHEME = re.compile(r"(?i)^(bearer|token|basic) ")
Member = tuple[str, str, Any]  # its name, the name of what holds it, and its value


def secrets_in(value: object, columns: names.Columns | None = None, objects: int = 0) -> set[str]:
    """`objects` is how deep to look into the attributes of objects. No code of theirs is run."""
    found, seen, columns = set(), set(), columns or {}
    for name, within, text in _texts(value, columns, objects):
        pairs = [(name, within, text)]
        if text not in seen:
            seen.add(text)
            pairs += names.named_in(text, columns)
        found |= {secret for each in pairs if names.is_secret(*each[:2]) for secret in as_secrets(each[2])}
    return found


def as_secrets(value: str | bytes) -> set[str]:
    """The value, if it could be a secret. For "Bearer abc...", also the value without its first word."""
    text = decode(value) if isinstance(value, bytes) else value
    texts = [text, A_SCHEME.sub("", text)]
    return {each for each in texts if len(each) >= MIN_LENGTH and not A_DATE.fullmatch(each)}


def _texts(root: object, columns: names.Columns, objects: int) -> Iterator[names.Named]:
    """Each text inside, with its name and with the name of what holds it. The outer ones come first."""
    queue: deque[tuple[str, str, Any, int]] = deque([("", "", root, objects)])
    seen: dict[tuple[str, int], object] = {}  # it keeps each object alive, so that no id is reused
    most = MAX_ITEMS_OF_ONE if objects else None
    while queue and not (objects and len(seen) > MAX_ITEMS_IN_ALL):
        name, within, value, depth = queue.popleft()
        kind = type(value)  # isinstance would wake a lazy object
        if kind is BytesIO and not value.closed:
            value, kind = value.getvalue(), bytes
        if issubclass(kind, (str, bytes)):
            if len(value) >= MIN_LENGTH:
                yield name, within, _as_text(value)[:MAX_SEARCHED_LENGTH]
        elif (name, id(value)) not in seen:
            seen[name, id(value)] = value
            if issubclass(kind, (dict, list, tuple, set, frozenset)):
                queue.extend((*member, depth) for member in _members(name, within, value, columns, most))
            elif depth and not issubclass(kind, (type, ModuleType, FunctionType)):
                with suppress(Exception):  # raised if it has no __dict__
                    queue.append((name, within, object.__getattribute__(value, "__dict__"), depth - 1))


def _members(name: str, within: str, value: Any, columns: names.Columns, most: int | None) -> list[Member]:
    if isinstance(value, dict):
        members = [(_as_text(key), name, item) for key, item in islice(dict.items(value), most)]
        if "name" in dict.keys(value) and "value" in dict.keys(value):  # such as a field of a form
            members.append((_as_text(dict.get(value, "name")), name, dict.get(value, "value")))
        return members
    base = next(kind for kind in (list, tuple, set, frozenset) if isinstance(value, kind))
    items = list(islice(base.__iter__(value), most))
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
