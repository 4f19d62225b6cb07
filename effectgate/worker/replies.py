"""Read a reply as its caller would: a generator by its items, a response by its status and body."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import GeneratorType
from typing import Any, NamedTuple

from effectgate.model.case import Json
from effectgate.model.outcome import EXIT, HTTP, REPR, TYPE, Raised, Reading, same
from effectgate.worker import encoding, output

ABSENT = object()


class Received(NamedTuple):
    """A reply that has been read to its end, so it runs no more statements."""

    reply: Any
    summary: dict[str, Json] | None = None  # all that counts of an HTTP response or an exit
    raised: Raised | None = None  # under watch: the error that the server answered with this reply

    def read(self, success: Callable[[Any], bool] | Mapping[str, Json] | None) -> Reading:
        summary = self.summary or {}
        value = self.summary or encoding.encode(self.reply, as_read=True)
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


def _http_summary(response: Any) -> dict[str, Json] | None:
    is_response = isinstance(response.status_code, int) and hasattr(response.headers, "get")
    if not is_response or (body := _body(response)) is None:  # such as a row that records a request
        return None
    location = response.headers.get("Location")
    summary = {TYPE: HTTP, "status_code": int(response.status_code), "location": encoding.encode(location)}
    try:
        return summary | {"json": encoding.encode(json.loads(body))}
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


def _contains(sources: list[Any], wanted: Mapping[str, Json]) -> bool:
    """Each key is looked up in the first source that has it."""

    def has(key: str, value: Json) -> bool:
        found = next((item for source in sources if (item := _member(source, key)) is not ABSENT), ABSENT)
        if isinstance(value, dict):
            return found is not ABSENT and _contains([found], value)
        return found is not ABSENT and same(encoding.encode(found), value)

    return all(has(key, value) for key, value in wanted.items())


def _member(source: Any, key: str) -> Any:
    with suppress(Exception):  # what can't be read marks no success
        return source[key] if isinstance(source, Mapping) else getattr(source, key)
    encoded = encoding.encode(source)  # a row, or a name that only reports use, such as <type>
    return encoded.get(key, ABSENT) if isinstance(encoded, dict) and REPR in encoded else ABSENT
