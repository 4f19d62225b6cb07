"""Take a reply apart, and tell whether it is a rejection by its own words."""

import json
import re

from effectgate.model import case, state
from effectgate.model.outcome import REPR, TYPE, Ending, Outcome, is_http

MAX_SHOWN = 200
REJECTS = re.compile(r"(?i)(<\w+\.)?(rejected|refused|declined|denied|error|fail(ed|ure)?|invalid)(: .*>)?")

Path = tuple[str | int, ...]  # the keys and indexes that lead to a value inside a reply


def leaves(value: case.Json, path: Path = ()) -> dict[Path, state.Cell]:
    """Each innermost value, by the keys that lead to it."""
    if type(value) in state.TYPE_NAMES:
        return {path: state.Cell(state.TYPE_NAMES[type(value)], value)}
    if isinstance(value, bool) or not value:
        return {path: state.Cell("json", json.dumps(value))}
    members = value.items() if isinstance(value, dict) else enumerate(value)
    return {p: leaf for key, item in members for p, leaf in leaves(item, (*path, key)).items()}


def fields(value: case.Json) -> dict[str, case.Json]:
    """The keys of a reply, or of its JSON body."""
    if is_http(value):
        value = value.get("json")
    return value if isinstance(value, dict) else {}


def is_a_rejection(value: case.Json) -> bool:
    """Whether a reply says so by itself. An `errors` list does not, since a batch may say what it skipped."""
    keys = fields(value)
    is_a_pair = isinstance(value, list) and len(value) == 2 and isinstance(value[1], str)  # with its reason
    flags = value, keys.get("ok"), keys.get("success"), value[0] if is_a_pair else None
    status = fields(keys.get("status")).get(REPR, keys.get("status"))  # an Enum's is like <Status.FAILED: 2>
    if any(flag is False for flag in flags) or keys.get("error") or REJECTS.fullmatch(str(status)):
        return True
    if not is_http(value):
        return False
    if value.get("messages") and value["messages"] == value.get("error_messages"):
        return True
    if value["status_code"] >= 300:
        return re.search(r"[?&#]error=[^&#]", str(value["location"])) is not None
    return value["status_code"] == 200 and "form_errors" in value


def is_accepted(outcome: Outcome) -> bool:
    """Whether a call was no rejection, where there is no other reply to compare it with."""
    if outcome.needs_the_table_of_claims:
        return not is_a_rejection(outcome.reading.value)
    return outcome.ended is Ending.RETURNED and bool(outcome.reading.claims_success)


def shown(value: case.Json) -> str:
    if is_http(value):
        value = {key: item for key, item in value.items() if key != TYPE and item is not None}
    return state.shortened(json.dumps(value, ensure_ascii=False), MAX_SHOWN)


def both_shown(one: case.Json, other: case.Json) -> tuple[str, str]:
    """Two pages start alike, so each is shown from shortly before where they differ."""
    texts = [value.get("text", "") if is_http(value) else "" for value in (one, other)]
    if (start := next((n for n, (a, b) in enumerate(zip(*texts)) if a != b), 0) - MAX_SHOWN // 4) > 0:
        one, other = (value | {"text": f"... {value['text'][start:]}"} for value in (one, other))
    return shown(one), shown(other)
