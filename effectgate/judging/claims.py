"""Turn any reply into JSON values, and say what it claims."""

import json
import math
import re
import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from effectgate.values import Json, Outcome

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


def same(one: Json, other: Json) -> bool:
    """Equality in which 1, 1.0 and true all differ."""
    return _text(one) == _text(other)


def _text(value: Json) -> str:
    return json.dumps(value, sort_keys=True)


def contains(reply: Json, wanted: Mapping[str, Json]) -> bool:
    return isinstance(reply, dict) and all(
        key in reply and (contains(reply[key], value) if isinstance(value, dict) else same(reply[key], value))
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
    if isinstance(reply, str) and len(set(peers)) > 1 and len(reply.split()) > 1:
        return is_like(reply.split(), [peer.split() for peer in peers])  # "ok" and a token, or "error: ..."
    # Where ids or tokens vary, "", 0 and -1 are still not one of them.
    blank = not reply or (not isinstance(reply, str) and reply < 0 <= min(peers))
    return reply in peers or (len(set(peers)) > 1 and not blank)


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


def _without_numbers(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _without_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_numbers, value))
    if isinstance(value, str):
        return re.sub(r"\d+", "1", value)
    return 1 if type(value) in (int, float) else value


class Claims:
    """Decides whether a reply claims success: by the suite's `success`, or else by example."""

    def __init__(self, success: Mapping[str, Json] | None) -> None:
        self.success = success
        self.examples: dict[str, list[Json]] = {}  # by positive case
        self.refusals: set[str] = set()

    def copy(self) -> "Claims":
        claims = Claims(self.success)
        claims.examples, claims.refusals = dict(self.examples), self.refusals
        return claims

    def learn(self, case_id: str, outcome: Outcome) -> None:
        if outcome.ended == "returned":
            self.examples[case_id] = [*self.examples.get(case_id, ()), outcome.reply]

    def learn_if_refusal(self, outcome: Outcome) -> None:
        """So that no later example makes a success of it."""
        if outcome.ended == "returned" and not self.succeeded(outcome):
            self.refusals.add(_text(outcome.reply))

    def learn_if_only_numbers_differ(self, case_id: str, outcome: Outcome) -> None:
        """A second caller gets the next id, or a lower balance. Other words may be a refusal."""
        examples = _without_numbers(self.examples.get(case_id, []))
        if is_like(_without_numbers(outcome.reply), examples):
            self.learn(case_id, outcome)

    def succeeded(self, outcome: Outcome) -> bool:
        if outcome.ended != "returned":
            return False
        if self.success is not None:
            return contains(outcome.reply, self.success)
        return _text(outcome.reply) not in self.refusals and any(
            is_like(outcome.reply, examples) for examples in self.examples.values()
        )
