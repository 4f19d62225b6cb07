"""Turn any reply into JSON values."""

import math
import re
import sqlite3
from collections.abc import Callable, Mapping
from typing import Any

from effectgate.suite.values import Json

TYPE, REPR = "<type>", "<repr>"
MAX_DEPTH = 100
MAX_OBJECT_DEPTH = 2
MAX_REPR_LENGTH = 1000


def encode(value: Any, within: tuple[int, ...] = (), objects: int = 0) -> Json:
    """What JSON can't hold becomes an object with its type, its repr and its public attributes."""
    if value is None or isinstance(value, bool):
        return value
    for kind, plain in ((str, str.__str__), (int, int.__int__), (float, float.__float__)):
        if issubclass(type(value), kind) and (kind is not float or math.isfinite(value)):
            return plain(value)
    if id(value) in within or len(within) > MAX_DEPTH:
        return {TYPE: type(value).__qualname__}
    within += (id(value),)
    if issubclass(type(value), (list, tuple)):
        return [encode(item, within, objects) for item in value]
    if issubclass(type(value), dict):
        return {
            str.__str__(key) if isinstance(key, str) else f"<{_repr(key)}>": encode(item, within, objects)
            for key, item in value.items()
        }
    encoded = {TYPE: type(value).__qualname__, REPR: _repr(value)}
    if objects < MAX_OBJECT_DEPTH:
        encoded |= {name: encode(item, within, objects + 1) for name, item in _attributes(value)}
    return encoded


def safely(show: Callable[[object], str], value: object) -> str:
    try:
        return str.__str__(show(value))
    except Exception:  # such as an ORM object whose session is closed
        return f"<{type(value).__qualname__}>"


def _repr(value: object) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", safely(repr, value))[:MAX_REPR_LENGTH]


def _attributes(value: Any) -> list[tuple[str, object]]:
    try:
        if isinstance(value, (Mapping, sqlite3.Row)):
            found = dict(value)
        else:
            slots = [name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ())]
            found = {name: getattr(value, name, None) for name in slots}
            found |= getattr(value, "__dict__", {})
    except Exception:  # a proxy with nothing behind it
        return []
    return [(str(name), item) for name, item in found.items() if not str(name).startswith("_")]
