"""Put another function in the place of one that the user names, wherever the code keeps it."""

from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from effectgate.worker.imports import module_globals, replace_everywhere

# A function's new code must have as many closure cells as its old. They are named here, and never read.
FORWARDER = """
def enclose({cells}):
    {async_}def forward(*args, effectgate_stand_in, **kwargs):
        return {await_}effectgate_stand_in(*args, **kwargs)
        [{cells}]
    return forward
"""
CO_COROUTINE = 0x80  # as in inspect, which would slow the start of every worker

AnyFunction = Callable[..., Any]


def replace(owner: object, attribute: str, stand_in_for: Callable[[AnyFunction], AnyFunction]) -> None:
    """`stand_in_for` gets a function that still does what the original did."""
    own = getattr(owner, "__dict__", {}).get(attribute)  # one that is inherited serves others too
    if type(function := getattr(own, "__func__", own)) is FunctionType and type(own) is not MethodType:
        _forward(function, stand_in_for(_copy_of(function)))
        return
    original = getattr(owner, attribute)
    setattr(owner, attribute, stand_in := stand_in_for(original))
    # Each mention of a method makes a new object, which is only equal to the others.
    methods = [v for names in module_globals() for v in names.values() if type(v) is MethodType]
    aliases = [original, *(method for method in methods if method == original)]
    replace_everywhere(dict.fromkeys(map(id, aliases), stand_in))


def is_async(function: AnyFunction) -> bool:
    return bool(function.__code__.co_flags & CO_COROUTINE)


def _copy_of(old: FunctionType) -> FunctionType:
    new = FunctionType(old.__code__, old.__globals__, old.__name__, old.__defaults__, old.__closure__)
    new.__kwdefaults__, new.__annotations__, new.__dict__ = (
        old.__kwdefaults__,
        old.__annotations__,
        {**vars(old)},
    )
    return new


def _forward(function: FunctionType, stand_in: AnyFunction) -> None:
    """Change the function itself, or a default argument or a list of handlers would keep the real one."""
    cells, awaits = [f"cell{n}" for n in range(len(function.__closure__ or ()))], is_async(stand_in)
    source = FORWARDER.format(cells=", ".join(cells), async_="async " * awaits, await_="await " * awaits)
    made: dict[str, Any] = {}
    exec(compile(source, __file__, "exec"), made)
    function.__code__ = made["enclose"](*cells).__code__
    function.__kwdefaults__ = {"effectgate_stand_in": stand_in}
    vars(function).update(vars(stand_in))
