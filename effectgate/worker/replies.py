"""Read a reply as its caller would, such as a response by its status and body, and turn it into JSON."""

import json
import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import GeneratorType
from typing import Any, NamedTuple

from effectgate.model import case, state
from effectgate.model.outcome import EXIT, HTTP, REPR, TYPE, Raised, Reading, same
from effectgate.worker import output

MAX_DEPTH = 100
MAX_OBJECT_DEPTH = 2
MAX_REPR_LENGTH = 1000
READ_AS_TEXT = ("datetime", "uuid")  # so that they count as times and tokens
ABSENT = object()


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


class Received(NamedTuple):  # a reply that has been read to its end, so it runs no more statements
    reply: Any
    summary: dict[str, case.Json] | None = None  # all that counts of an HTTP response or an exit
    raised: Raised | None = None  # under watch: the error that the server answered with this reply

    def read(self, success: Callable[[Any], bool] | Mapping[str, case.Json] | None) -> Reading:
        summary = self.summary or {}
        value = self.summary or encode(self.reply, as_read=True)
        if isinstance(success, Mapping):
            return Reading(value, _contains([summary, summary.get("json"), self.reply], success))
        if success:
            return Reading(value, success(self.reply))
        if "exit_code" in summary:
            return Reading(value, summary["exit_code"] == 0)
        return Reading(value, False if summary.get("status_code", 0) >= 400 else None)


def receive(reply: Any) -> Received:
    """Read a reply to its end. That is part of the call, since a generator or a stream may run statements."""
    if type(reply) is Received:
        return reply
    if type(reply) in (GeneratorType, map, filter):
        return Received(list(reply))
    if issubclass(type(reply), SystemExit):
        return Received(reply, {TYPE: EXIT, "exit_code": 0})
    if any(cls.__module__ in ("click.testing", "typer.testing") for cls in type(reply).__mro__):
        output.show(reply.output, None if isinstance(reply.exception, SystemExit) else reply.exception)
        return Received(reply, {TYPE: EXIT, "exit_code": reply.exit_code})
    # Ask the class, not the object: a lazy object may run statements for any attribute that we ask for.
    own = _own_attributes(reply)
    if all(name in own or hasattr(type(reply), name) for name in ("status_code", "headers")):
        return Received(reply, _http_summary(reply))
    return Received(reply)


def _own_attributes(value: object) -> Mapping[str, Any]:
    with suppress(AttributeError):
        return dict(object.__getattribute__(value, "__dict__"))
    return {}


def _http_summary(response: Any) -> dict[str, case.Json] | None:
    is_response = isinstance(response.status_code, int) and hasattr(response.headers, "get")
    if not is_response or (body := _body(response)) is None:  # such as a row that records a request
        return None
    location = response.headers.get("Location")
    summary = {TYPE: HTTP, "status_code": int(response.status_code), "location": encode(location)}
    try:
        return summary | {"json": encode(json.loads(body))}
    except ValueError:
        return summary | {"text": body.decode("utf-8", "replace")}


def _body(response: Any) -> bytes | None:
    if hasattr(response, "get_data"):  # Werkzeug
        response.direct_passthrough = False  # or it refuses to read a file
        return bytes(response.get_data())
    if not getattr(response, "is_rendered", True):  # Django's templates
        response.render()
    if hasattr(response, "getvalue"):  # Django, streamed or not
        return bytes(response.getvalue())
    if hasattr(response, "body_iterator"):  # Starlette's stream
        import asyncio  # here, since it would double the start of every worker

        return asyncio.run(_joined(response.body_iterator))
    body = getattr(response, "content", getattr(response, "body", None))  # httpx and requests; Starlette
    return body if isinstance(body, bytes) else None


async def _joined(chunks: Any) -> bytes:
    return b"".join([chunk.encode() if isinstance(chunk, str) else chunk async for chunk in chunks])


def _contains(sources: list[Any], wanted: Mapping[str, case.Json]) -> bool:
    """Each key is looked up in the first source that has it."""

    def has(key: str, value: case.Json) -> bool:
        found = next((item for source in sources if (item := _member(source, key)) is not ABSENT), ABSENT)
        if isinstance(value, dict):
            return found is not ABSENT and _contains([found], value)
        return found is not ABSENT and same(encode(found), value)

    return all(has(key, value) for key, value in wanted.items())


def _member(source: Any, key: str) -> Any:
    with suppress(Exception):  # what can't be read marks no success
        return source[key] if isinstance(source, Mapping) else getattr(source, key)
    encoded = encode(source)  # a row, or a name that only reports use, such as <type>
    return encoded.get(key, ABSENT) if isinstance(encoded, dict) and REPR in encoded else ABSENT
