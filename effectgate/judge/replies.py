"""Take a reply apart."""

import json

from effectgate.model import case, outcome
from effectgate.model.state import TYPE_NAMES, Cell, shortened

MAX_SHOWN = 200

Path = tuple[str | int, ...]  # the keys and indexes that lead to a value inside a reply


def leaves(value: case.Json, path: Path = ()) -> dict[Path, Cell]:
    """Each innermost value, by the keys that lead to it."""
    if type(value) in TYPE_NAMES:
        return {path: Cell(TYPE_NAMES[type(value)], value)}
    if isinstance(value, bool) or not value:
        return {path: Cell("json", json.dumps(value))}
    members = value.items() if isinstance(value, dict) else enumerate(value)
    return {p: leaf for key, item in members for p, leaf in leaves(item, (*path, key)).items()}


def fields(value: case.Json) -> dict[str, case.Json]:
    """The keys of a reply, or of its JSON body."""
    if outcome.is_http(value):
        value = value.get("json")
    return value if isinstance(value, dict) else {}


def shown(value: case.Json) -> str:
    if outcome.is_http(value):
        value = {key: item for key, item in value.items() if key != outcome.TYPE and item is not None}
    return shortened(json.dumps(value, ensure_ascii=False), MAX_SHOWN)
