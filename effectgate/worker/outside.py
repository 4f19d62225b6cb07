"""Stand in for the calls that the suite lists under "outside", and record them among the statements."""

import functools
import json
import pkgutil
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import FunctionType, MethodType, ModuleType
from typing import Any

from effectgate.errors import CannotRun
from effectgate.suite.values import Json
from effectgate.worker.imports import module_globals, replace_everywhere, replace_in
from effectgate.worker.loader import Loader
from effectgate.worker.probe import Probe

MAX_WORDED_DEPTH = 4
# A function's new code must have as many closure cells as its old. They are named here, and never read.
FORWARDER = """
def enclose({cells}):
    {async_}def forward(*args, effectgate_stand_in, **kwargs):
        return {await_}effectgate_stand_in(*args, **kwargs)
        [{cells}]
    return forward
"""


class Fields(dict[str, Json]):
    """An object of a stand-in's reply. Its keys also read as attributes."""

    def __init__(self, members: Mapping[str, Json]) -> None:
        super().__init__(members)
        self.__dict__ = self


class Outside:
    def __init__(self, replies: Mapping[str, Json], probe: Probe, loader: Loader) -> None:
        self.replies, self.probe, self.loader = replies, probe, loader
        self.stand_ins: dict[str, object] = {}

    def install(self) -> None:
        """Replace each as soon as its module is loaded. The module's name may end at any of the dots."""
        for name in self.replies:
            parts = name.split(".")
            for end in range(1, len(parts)):
                replace_in(".".join(parts[:end]), functools.partial(self._when_loaded, name, parts[end:-1]))

    def require(self) -> None:
        """Just before the call, since an object may have been made or replaced after its module's import."""
        for name in self.replies:
            try:
                self._replace(name, pkgutil.resolve_name(name.rpartition(".")[0]))
            except Exception as error:
                remedy = "write the module as your code imports it, then a function or a method in it"
                raise CannotRun(f'"outside": {name}: {self.loader.explain(error)}; {remedy}') from None

    def _when_loaded(self, name: str, path: list[str], module: ModuleType) -> dict[str, object]:
        with suppress(Exception):  # `require` reports it
            self._replace(name, functools.reduce(getattr, path, module))
        return {}

    def _replace(self, name: str, owner: object) -> None:
        attribute = name.rpartition(".")[2]
        original = getattr(owner, attribute)
        if original == self.stand_ins.get(name, self):
            return
        if not callable(original):
            raise TypeError(f"a {type(original).__name__} can't be called")
        stand_in, is_async = self._stand_in(name, original)
        own = getattr(owner, "__dict__", {}).get(attribute)  # one that is inherited serves others too
        if type(function := getattr(own, "__func__", own)) is FunctionType and type(own) is not MethodType:
            _forward(function, stand_in, is_async)
        else:
            setattr(owner, attribute, stand_in)
            # Each mention of a method makes a new object, which is only equal to the others.
            methods = [v for names in module_globals() for v in names.values() if type(v) is MethodType]
            aliases = [original, *(method for method in methods if method == original)]
            replace_everywhere(dict.fromkeys(map(id, aliases), stand_in))
        self.stand_ins[name] = getattr(owner, attribute)

    def _stand_in(self, name: str, original: Callable[..., Any]) -> tuple[Callable[..., Any], bool]:
        """With whether it is a coroutine function."""
        import inspect  # here, since it would slow the start of every worker

        async def ready(reply: Json) -> Json:
            return reply

        async def awaited(*args: Any, **kwargs: Any) -> Json:
            return self._call(name, [args, kwargs])

        def called(*args: Any, **kwargs: Any) -> Json:
            reply = self._call(name, [args, kwargs])
            return ready(reply) if wraps_a_coroutine else reply

        wraps_a_coroutine = inspect.iscoroutinefunction(inspect.unwrap(original))
        is_async = any(map(inspect.iscoroutinefunction, (original, type(original).__call__)))
        return (awaited if is_async else called), is_async

    def _call(self, name: str, arguments: object) -> Json:
        if self.probe.recording:
            with self.probe.interfering() as interference:
                call = self.probe.record(f"{name}(...)", self.probe.in_transaction(), None, outside=name)
                call.wording = hash(_worded(arguments))
            interference.calling_out(call)
        return json.loads(json.dumps(self.replies[name]), object_hook=Fields)


def _forward(function: FunctionType, stand_in: Callable[..., Any], is_async: bool) -> None:
    """Change the function itself, or a default argument or a list of handlers would keep the real one."""
    cells = [f"cell{n}" for n in range(len(function.__closure__ or ()))]
    source = FORWARDER.format(cells=", ".join(cells), async_="async " * is_async, await_="await " * is_async)
    made: dict[str, Any] = {}
    exec(compile(source, __file__, "exec"), made)
    function.__code__ = made["enclose"](*cells).__code__
    function.__kwdefaults__ = {"effectgate_stand_in": stand_in}


def _worded(value: object, depth: int = 0) -> object:
    """Arguments, less each word with a digit. An object gives its type: its repr could run statements."""
    if type(value) is str:
        return tuple(word for word in value.split() if not re.search(r"\d", word))
    if type(value) in (list, tuple, dict) and depth < MAX_WORDED_DEPTH:
        members: Any = value.values() if type(value) is dict else value
        return tuple(_worded(member, depth + 1) for member in members)
    return type(value).__name__
