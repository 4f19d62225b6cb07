"""Find the secrets that a test gives to a call."""

import sys
from typing import Any

from effectgate.redact.names import is_secret
from effectgate.redact.search import secrets_in
from effectgate.worker import stacks
from effectgate.worker.patch.functions import AnyFunction

DEPTH = 3  # objects within objects, as far as a field of httpx's multipart body


def secrets_of_the_call(
    function: AnyFunction, args: tuple[Any, ...], kwargs: dict[str, Any], is_a_clients: bool
) -> set[str]:
    """A test client's method gets the client first, and that is no part of its request."""
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    named = dict(list(zip(names, args))[is_a_clients:]) | kwargs
    return secrets_in([named, list(args[len(names) :])], objects=DEPTH)


def secrets_on_the_stack() -> set[str]:
    """A part of a URL or a command's argument has no name until a view or a command gets it."""
    found = []
    for frame in stacks.outwards(sys._getframe()):
        code = frame.f_code
        for name in filter(is_secret, code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]):
            found.append({name: frame.f_locals.get(name)})
    return secrets_in(found)
