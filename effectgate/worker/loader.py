"""Import the user's code, and find its lines on the stack."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from types import FrameType, ModuleType
from typing import Any

from effectgate.errors import CannotRun
from effectgate.launch import KIT, PACKAGE, SHIPPED_KIT
from effectgate.suite.values import Function, Program
from effectgate.worker.guards import STANDARD_LIBRARY, is_within

MAX_LINES = 4


class Loader:
    def __init__(self, program: Program) -> None:
        self.folders = list(program.folders)
        self.own: list[str] = []  # the user's files and packages, even under site-packages
        self.labels: dict[str, str | None] = {}
        self.entry: tuple[str, ...] = ()
        self.coroutine: Any = None
        for folder in reversed(self.folders):
            self._search(folder)

    @staticmethod
    def _search(folder: str) -> None:
        # Put first, the experiment's folder or a package's inside would hide other modules of the same name.
        last = folder == KIT or os.path.isfile(os.path.join(folder, "__init__.py"))
        sys.path.insert(len(sys.path) if last else 0, folder)

    def load(self, function: Function) -> Callable[..., Any]:
        try:
            module = self._import(function.source)
        except BaseException as error:  # sys.exit() at import is a failed import too
            raise CannotRun(f"{function.label}: the import failed: {self.explain(error)}") from None
        found: Any = module
        for part in function.name.split("."):
            found = getattr(found, part, None)
        if not callable(found):
            names = [
                name
                for name, value in vars(module).items()
                if callable(value) and getattr(value, "__module__", None) == module.__name__
            ]
            raise CannotRun(
                f"{function.label}: there is no function {function.name!r}; "
                f"the module defines: {', '.join(names[:20]) or 'none'}"
            )
        return found  # type: ignore[no-any-return]

    def _import(self, source: str) -> ModuleType:
        if not source.endswith(".py"):
            spec = importlib.util.find_spec(source.partition(".")[0])
            if spec:
                self._own(spec.submodule_search_locations or [spec.origin or ""])
            return importlib.import_module(source)
        top, parts = source, [os.path.basename(source).removesuffix(".py")]
        while os.path.isfile(os.path.join(os.path.dirname(top), "__init__.py")):
            top = os.path.dirname(top)
            parts.insert(0, os.path.basename(top))
        self._own([top])
        self._search(os.path.dirname(source))
        self._search(os.path.dirname(top))
        name = ".".join(parts).removesuffix(".__init__")
        if all(part.isidentifier() for part in parts) and parts[0] != "__main__":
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

    def _own(self, paths: Iterable[str]) -> None:
        for path in map(os.path.realpath, paths):
            self.own.append(path)
            self.folders.append(os.path.dirname(path))

    def enter(self, function: Any) -> None:
        """Note where the function starts: a decorator commits with none of its lines running."""
        while hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        code = getattr(function, "__code__", None)
        self.entry = self._lines([(code.co_filename, code.co_firstlineno)] if code else [])

    def current_lines(self) -> tuple[str, ...]:
        """The user's lines that led here, innermost first."""
        lines = self._lines(_stack(sys._getframe()))
        if not lines and threading.current_thread() is not threading.main_thread():
            # A driver such as aiosqlite runs the SQL on a thread, while the user's code waits.
            waiting = sys._current_frames().get(threading.main_thread().ident or 0)
            lines = self._lines(_stack(waiting)) or self._lines(_awaiting(self.coroutine))
        return lines or self.entry

    def line_of(self, error: BaseException) -> str | None:
        places, link = [], error.__traceback__
        while link:
            places.append((link.tb_frame.f_code.co_filename, link.tb_lineno))
            link = link.tb_next
        return next(iter(self._lines(reversed(places))), None)

    def explain(self, error: BaseException) -> str:
        line = self.line_of(error)
        return f"{type(error).__name__}: {error}" + (f" (at {line})" if line else "")

    def _lines(self, places: Iterable[tuple[str, int]]) -> tuple[str, ...]:
        lines = []
        for file, number in places:
            if file not in self.labels:
                self.labels[file] = None if file.startswith("<") else self._label(file)
            if label := self.labels[file]:
                lines.append(f"{label}:{number}")
        return tuple(lines[:MAX_LINES])

    def _label(self, file: str) -> str | None:
        """A short name for one of the user's files, or None for a library's or the tool's."""
        path = os.path.realpath(file)
        installed = {"site-packages", "dist-packages"} & set(path.split(os.sep))
        library = installed or is_within(path, STANDARD_LIBRARY) or not path.endswith(".py")
        tool = is_within(path, PACKAGE) and not is_within(path, SHIPPED_KIT)
        if tool or (library and not any(is_within(path, own) for own in self.own)):
            return None
        base = next((f for f in self.folders if is_within(path, f)), os.path.dirname(path))
        return os.path.relpath(path, base).replace(os.sep, "/")


def _stack(frame: FrameType | None) -> Iterator[tuple[str, int]]:
    # Below the worker's call lies only what started the worker.
    while frame and frame.f_code.co_name != "_call_user_code":
        yield frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back


def _awaiting(coroutine: Any) -> list[tuple[str, int]]:
    frame = getattr(coroutine, "cr_frame", None)
    if frame is None:
        return []
    return [*_awaiting(coroutine.cr_await), (frame.f_code.co_filename, frame.f_lineno)]
