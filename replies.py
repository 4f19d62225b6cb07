"""Turn any reply into JSON values, and say what it claims."""

import json
import math
import re
import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from effectgate_values import Json, Outcome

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
            str.__str__(key) if isinstance(key, str) else f"<{_repr(key)}>": encode(
                item, within, objects
            )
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


def same(one: Json, other: Json) -> bool:
    """Equality in which 1, 1.0 and true all differ."""
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


def contains(reply: Json, wanted: Mapping[str, Json]) -> bool:
    return isinstance(reply, dict) and all(
        key in reply
        and (contains(reply[key], value) if isinstance(value, dict) else same(reply[key], value))
        for key, value in wanted.items()
    )


def is_like(reply: Json, examples: Sequence[Json]) -> bool:
    """The same type, the same keys, and the same values wherever the examples agree."""
    peers = [example for example in examples if type(example) is type(reply)]
    shapes = set(map(_shape, peers))
    if shapes != {_shape(reply)}:
        # Examples that differ in length or keys leave those free.
        return len(shapes) > 1 and (bool(reply) or reply in peers)
    if isinstance(reply, (dict, list)):
        keys: Iterable[Any] = reply if isinstance(reply, dict) else range(len(reply))
        return all(is_like(reply[key], [peer[key] for peer in peers]) for key in keys)
    # Where ids or tokens vary, 0 and "" are still not one of them.
    return reply in peers or (len(set(peers)) > 1 and bool(reply))


def _shape(value: Json) -> tuple[object, ...]:
    if isinstance(value, dict):
        return (dict, str(value.get(TYPE)), *sorted(value))
    return (list, len(value)) if isinstance(value, list) else (type(value),)


def leaves(value: Json, path: tuple[object, ...] = ()) -> dict[tuple[object, ...], str]:
    """Each innermost value as JSON text, by the keys that lead to it."""
    if not value or not isinstance(value, (dict, list)):
        return {path: json.dumps(value)}
    members = value.items() if isinstance(value, dict) else enumerate(value)
    return {p: leaf for key, item in members for p, leaf in leaves(item, (*path, key)).items()}


def differs_only_in_detail(reply: Json, example: Json) -> bool:
    """The same shape and the same booleans: numbers and strings may differ."""
    ours, theirs = leaves(reply), leaves(example)
    flags = [path for path, leaf in theirs.items() if leaf in ("true", "false")]
    same_kind = type(reply) is type(example) and (
        isinstance(reply, list) or _shape(reply) == _shape(example)
    )
    return same_kind and all(ours.get(path) == theirs[path] for path in flags)


class Claims:
    """Decides whether a reply claims success: by the suite's `success`, or else by example."""

    def __init__(self, success: Mapping[str, Json] | None) -> None:
        self.success = success
        self.examples: dict[str, list[Json]] = {}  # by positive case

    def learn(self, case_id: str, outcome: Outcome) -> None:
        if outcome.ended == "returned":
            self.examples[case_id] = [*self.examples.get(case_id, ()), outcome.reply]

    def copy(self) -> "Claims":
        claims = Claims(self.success)
        claims.examples = dict(self.examples)
        return claims

    def succeeded(self, outcome: Outcome) -> bool:
        if outcome.ended != "returned":
            return False
        if self.success is not None:
            return contains(outcome.reply, self.success)
        return any(is_like(outcome.reply, examples) for examples in self.examples.values())
