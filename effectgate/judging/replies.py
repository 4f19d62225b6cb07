"""Compare replies."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from effectgate.suite.values import Json
from effectgate.worker.replies import TYPE

Path = tuple[object, ...]  # the keys and indexes that lead to a value inside a reply


def same(one: Json, other: Json) -> bool:
    """Equality in which 1, 1.0 and true all differ."""
    return spelled(one) == spelled(other)


def spelled(value: Json) -> str:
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


def leaves(value: Json, path: Path = ()) -> dict[Path, str]:
    """Each innermost value as JSON text, by the keys that lead to it."""
    if not value or not isinstance(value, (dict, list)):
        return {path: json.dumps(value)}
    members = value.items() if isinstance(value, dict) else enumerate(value)
    return {p: leaf for key, item in members for p, leaf in leaves(item, (*path, key)).items()}


def without_numbers(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: without_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(without_numbers, value))
    if isinstance(value, str):
        return re.sub(r"\d+", "1", value)
    return 1 if type(value) in (int, float) else value
