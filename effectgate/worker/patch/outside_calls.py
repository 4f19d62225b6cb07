"""Stand in for the calls that the suite lists under "outside", and record them among the statements."""

import functools
import json
import pkgutil
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any

from effectgate.model import case, errors
from effectgate.worker.loader import Loader
from effectgate.worker.patch.functions import replace, replace_in
from effectgate.worker.sql.recorder import Recorder

MAX_WORDED_DEPTH = 4


class Fields(dict[str, case.Json]):
    """An object of a stand-in's reply. Its keys also read as attributes."""

    def __init__(self, members: Mapping[str, case.Json]) -> None:
        super().__init__(members)
        self.__dict__ = self


class Outside:
    def __init__(self, replies: Mapping[str, case.Json], recorder: Recorder, loader: Loader) -> None:
        self.replies, self.recorder, self.loader = replies, recorder, loader
        self.stand_ins: dict[str, object] = {}

    def install(self) -> None:
        """Replace each as soon as its module is loaded. The module's name may end at any of the dots."""
        for name in self.replies:
            parts = name.split(".")
            for end in range(1, len(parts)):
                replace_in(".".join(parts[:end]), functools.partial(self._when_loaded, name, parts[end:-1]))

    def require(self) -> None:
        """Call it just before the call. An object may have been made or replaced since its import."""
        for name in self.replies:
            try:
                self._replace(name, pkgutil.resolve_name(name.rpartition(".")[0]))
            except Exception as error:
                remedy = "write the module as your code imports it, then a function or a method in it"
                raise errors.CannotRun(f'"outside": {name}: {self.loader.explain(error)}; {remedy}') from None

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
        replace(owner, attribute, functools.partial(self._stand_in, name))
        self.stand_ins[name] = getattr(owner, attribute)

    def _stand_in(self, name: str, original: Callable[..., Any]) -> Callable[..., Any]:
        import inspect  # here, since it would slow the start of every worker

        async def ready(reply: case.Json) -> case.Json:
            return reply

        async def awaited(*args: Any, **kwargs: Any) -> case.Json:
            return self._call(name, [args, kwargs])

        def called(*args: Any, **kwargs: Any) -> case.Json:
            reply = self._call(name, [args, kwargs])
            return ready(reply) if wraps_a_coroutine else reply

        wraps_a_coroutine = inspect.iscoroutinefunction(inspect.unwrap(original))
        is_async = any(map(inspect.iscoroutinefunction, (original, type(original).__call__)))
        return awaited if is_async else called

    def _call(self, name: str, arguments: object) -> case.Json:
        if self.recorder.recording:
            with self.recorder.using_hooks() as hooks:
                call = self.recorder.record(f"{name}(...)", self.recorder.in_transaction(), None, name)
                call.wording = hash(_worded(arguments))
            hooks.calling_out(call)
        return json.loads(json.dumps(self.replies[name]), object_hook=Fields)


def _worded(value: object, depth: int = 0) -> object:
    """The arguments' words, except those with a digit. An object gives its type, as repr may run SQL."""
    if type(value) is str:
        return tuple(word for word in value.split() if not re.search(r"\d", word))
    if type(value) in (list, tuple, dict) and depth < MAX_WORDED_DEPTH:
        members: Any = value.values() if type(value) is dict else value
        return tuple(_worded(member, depth + 1) for member in members)
    return type(value).__name__
