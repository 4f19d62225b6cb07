"""Import the user's code."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, NamedTuple

from effectgate.launch import KIT
from effectgate.model import case, errors, state
from effectgate.model.program import Function, Program
from effectgate.snapshot.files import is_within
from effectgate.worker import output, replies, stacks
from effectgate.worker.places import Places, library_root


class Loaded(NamedTuple):
    function: Callable[..., Any]
    before: Callable[[str], Any] | None = None
    connect: Callable[..., Any] | None = None
    success: Callable[[Any], bool] | Mapping[str, case.Json] | None = None


class Loader:
    def __init__(self, places: Places) -> None:
        self.places = places
        self.taken: set[str] = set()  # names of the standard modules that the project has too
        for folder in reversed(places.folders):
            self._search(folder)

    @staticmethod
    def _search(folder: str) -> None:
        # The kit's folder or a package's own folder goes last, or its files would hide other modules.
        last = folder == KIT or os.path.isfile(os.path.join(folder, "__init__.py"))
        sys.path.insert(len(sys.path) if last else 0, folder)

    def load_all(self, program: Program) -> Loaded:
        function, before = self.load(program.function), self.load(program.before) if program.before else None
        connect = self.load(program.connection) if type(program.connection) is Function else None
        success = self._load_success(given) if isinstance(given := program.success, Function) else given
        return Loaded(function, before, connect, success)

    def load(self, function: Function) -> Callable[..., Any]:
        try:
            module = self._import(function.source)
        except BaseException as error:  # sys.exit() at import is a failed import too
            raise self.failure(f"{function.label}: the import", error) from None
        found: Any = module
        for part in function.name.split("."):
            found = getattr(found, part, None)
        if not callable(found):
            callables = {name: value for name, value in vars(module).items() if callable(value)}
            names = [n for n in callables if getattr(callables[n], "__module__", None) == module.__name__]
            defined = f"the module defines: {', '.join(names[:20]) or 'none'}"
            raise errors.CannotRun(f"{function.label}: there is no function {function.name!r}; {defined}")
        return found  # type: ignore[no-any-return]

    def _load_success(self, named: Function) -> Callable[[Any], bool]:
        """Load the suite's `success` function, and refuse any answer but True, False or None."""
        function = self.load(named)

        def is_success(reply: Any) -> bool:
            try:
                answer = function(reply)
                if answer is None or isinstance(answer, bool):
                    return bool(answer)
                problem = f"returned {state.shortened(replies.safely(repr, answer), 80)}"
            except BaseException as error:
                problem = f"raised {self.explain(error)}"
            problem += f" for the reply {state.shortened(replies.safely(repr, reply), 80)}"
            problem += "; it must return True or False for every reply"
            raise errors.CannotRun(f'{named.label}: "success" {problem}')

        return is_success

    def _import(self, source: str) -> ModuleType:
        if not source.endswith(".py"):
            spec = importlib.util.find_spec(source.partition(".")[0])
            if spec:
                self.places.add_own(spec.submodule_search_locations or [spec.origin or ""])
            return importlib.import_module(source)
        top, parts = source, [os.path.basename(source).removesuffix(".py")]
        while os.path.isfile(os.path.join(os.path.dirname(top), "__init__.py")):
            top = os.path.dirname(top)
            parts.insert(0, os.path.basename(top))
        self.places.add_own([top])
        self._search(os.path.dirname(source))
        self._search(os.path.dirname(top))
        name = ".".join(parts).removesuffix(".__init__")
        if all(part.isidentifier() for part in parts) and parts[0] not in ("__main__", *self.taken):
            spec = importlib.util.find_spec(parts[0])
            if spec and spec.origin and is_within(os.path.realpath(spec.origin), top):
                return importlib.import_module(name)
        # Its name is taken or is no identifier, as with types.py or place-order.py.
        if source not in sys.modules:
            file_loader = importlib.machinery.SourceFileLoader(source, source)
            spec = importlib.machinery.ModuleSpec(source, file_loader, origin=source)
            spec.has_location = True
            sys.modules[source] = importlib.util.module_from_spec(spec)
            file_loader.exec_module(sys.modules[source])
        return sys.modules[source]

    def explain(self, error: BaseException) -> str:
        where = self.places.of(error).shown()
        return f"{type(error).__name__}: {error}" + (f" (at {where})" if where else "")

    def failure(self, what: str, error: BaseException) -> errors.CannotRun:
        return errors.CannotRun(f"{what} failed: {self.explain(error)}", output.traceback_of(error))


def is_a_library_importing() -> bool:
    for frame in stacks.outwards(sys._getframe()):
        is_an_import = frame.f_code.co_name == "<module>" and stacks.module_of(frame) != "__main__"
        file = frame.f_globals.get("__file__") or ""
        if is_an_import and os.path.isabs(file) and library_root(os.path.realpath(file)):
            return True
    return False
