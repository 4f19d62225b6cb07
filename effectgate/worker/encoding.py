"""Turn any reply into JSON values."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from effectgate.model import case, state
from effectgate.model.outcome import REPR, TYPE

MAX_DEPTH = 100
MAX_OBJECT_DEPTH = 2
MAX_REPR_LENGTH = 1000
READ_AS_TEXT = ("datetime", "uuid")  # so that they count as times and tokens


def encode(value: Any, within: tuple[int, ...] = (), objects: int = 0, *, as_read: bool = False) -> case.Json:
    """What JSON can't hold becomes an object with its type, its repr and its public attributes.

    `as_read` gives what a caller would look at: fields by name, and no repr that only repeats them.
    """
    if value is None or isinstance(value, bool):
        return value
    for kind, plain in ((str, str.__str__), (int, int.__int__), (float, float.__float__)):
        if issubclass(type(value), kind) and (kind is not float or math.isfinite(value)):
            return plain(value)
    if id(value) in within or len(within) > MAX_DEPTH:
        return {TYPE: type(value).__qualname__}

    def inner(item: object, is_attribute: bool = False) -> case.Json:
        return encode(item, (*within, id(value)), objects + is_attribute, as_read=as_read)

    if as_read and (type(value) is bytes or type(value).__module__ in READ_AS_TEXT):
        return value.hex() if type(value) is bytes else safely(str, value)
    if issubclass(type(value), (list, tuple)) and not (as_read and hasattr(value, "_fields")):
        return list(map(inner, value))
    if issubclass(type(value), dict):
        return {str.__str__(k) if isinstance(k, str) else f"<{_repr(k)}>": inner(v) for k, v in value.items()}
    fields = _attributes(value) if objects < MAX_OBJECT_DEPTH else {}
    encoded = {TYPE: type(value).__qualname__} | ({} if as_read and fields else {REPR: _repr(value)})
    if as_read:
        fields |= _flags(value)
    return encoded | {name: inner(item, is_attribute=True) for name, item in fields.items()}


def safely(show: Callable[[object], str], value: object) -> str:
    try:
        return str.__str__(show(value))
    except Exception:  # such as an ORM object whose session is closed
        return f"<{type(value).__qualname__}>"


def _repr(value: object) -> str:
    return state.shortened(re.sub(r" at 0x[0-9a-fA-F]+", "", safely(repr, value)), MAX_REPR_LENGTH)


def _attributes(value: Any) -> dict[str, object]:
    try:
        is_a_row = any(cls.__name__ == "Row" and "keys" in vars(cls) for cls in type(value).__mro__)
        if isinstance(value, Mapping) or is_a_row:  # sqlite3's, or a drop-in driver's
            found = dict(value)
        else:
            slots = [name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ())]
            fields = getattr(type(value), "_fields", ())
            found = {name: getattr(value, name, None) for name in (*slots, *fields)}
            found |= getattr(value, "__dict__", {})
    except Exception:  # a proxy with nothing behind it
        return {}
    return {str(name): item for name, item in found.items() if not str(name).startswith("_")}


def _flags(value: object) -> dict[str, object]:
    """Read `ok`, `success` and whether each private attribute is set. A method may reveal that to callers."""
    flags: dict[str, object] = {}
    with suppress(Exception):
        private = {name: item for name, item in vars(value).items() if re.fullmatch("_.*[^_]", name)}
        flags |= {name: type(item).__module__ != "builtins" or bool(item) for name, item in private.items()}
    for name in ("ok", "success"):
        with suppress(Exception):
            if hasattr(type(value), name) and isinstance(flag := getattr(value, name), bool):
                flags[name] = flag
    return flags
