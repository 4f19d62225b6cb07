"""Hear from a framework which route or command a call has reached. Its name is the same in each run."""

import functools
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from effectgate.worker.patch.functions import wrap_in

NAMED_GROUP = re.compile(r"\(\?P(<\w+>)(?:[^()]|\([^()]*\))*\)")
ANCHOR = re.compile(r"(?<!\[)\^|\$$|\\Z$|\\(?=\W)")  # and a backslash that only escapes

reached: dict[str, str] = {}  # the call's first "route" and "command"; its own code may reach others later


def install() -> None:
    for module, name, read in ROUTERS:
        wrap_in(module, name, functools.partial(_after, read))
    for module in ("click.core", "typer._click.core"):
        wrap_in(module, "Command.invoke", _invoke)


def _after(read: Callable[..., str | None], original: Any, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    result = original(*args, **kwargs)
    with suppress(Exception):  # there was no match, or a mock has made it anything
        if "route" not in reached and (route := read(result, *args, **kwargs)):
            reached["route"] = route
    return result


def _invoke(invoke: Any, command: object, /, ctx: Any) -> Any:
    __tracebackhide__ = True
    if not ctx.invoked_subcommand:
        reached.setdefault("command", ctx.command_path)
    return invoke(command, ctx)


def _djangos(match: Any, *_: object) -> str:
    return "/" + ANCHOR.sub("", NAMED_GROUP.sub(r"\1", match.route))


def _starlettes(_: None, request: object, scope: dict[str, Any], *rest: object) -> str | None:
    """Put each parameter's name into the path, since a route may not know the prefix that it is under."""
    path = scope["path"]
    for name, value in reversed(scope["path_params"].items()):
        path = re.sub(rf"(?s)^(.*)(?<![^\W_]){re.escape(str(value))}(?![^\W_])", rf"\1{{{name}}}", path)
    return path if hasattr(scope["route"], "methods") else None  # a mount has none


# Each function gets what the method has returned, and then its arguments.
ROUTERS: tuple[tuple[str, str, Callable[..., str | None]], ...] = (
    ("django.core.handlers.base", "BaseHandler.resolve_request", _djangos),
    ("werkzeug.routing.matcher", "StateMachineMatcher.match", lambda found, *_: found[0].rule),
    ("starlette.requests", "HTTPConnection.__init__", _starlettes),
    ("falcon.routing.compiled", "CompiledRouter.find", lambda found, *_, **__: found[3]),
)
