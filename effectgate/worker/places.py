"""Find the lines to show on a stack: the user's own, and an installed application's."""

import os
import sys
import threading
from collections.abc import Iterable
from enum import Enum
from typing import Any

from effectgate.launch import PACKAGE, SHIPPED_KIT
from effectgate.model.statement import MAX_LINES, Frame, Place
from effectgate.snapshot.files import is_within, relative
from effectgate.worker import stacks
from effectgate.worker.guards.audit import STANDARD_LIBRARY

INSTALL_FOLDERS = ("site-packages", "dist-packages")
# These run the statements, requests and commands of an application. They do not decide when it commits.
PLUMBING = {
    *("django", "sqlalchemy", "sqlmodel", "flask_sqlalchemy", "peewee", "playhouse", "sqlite_utils"),
    *("aiosqlite", "asgiref", "anyio", "typing_extensions"),
    *("flask", "werkzeug", "fastapi", "starlette", "httpx", "httpx2", "click", "typer"),
    *("rest_framework", "ninja", "falcon", "webtest", "webob", "django_webtest"),
}
Owner = Enum("Owner", "USER APPLICATION LIBRARY TOOL")


class Places:
    def __init__(self, folders: Iterable[str]) -> None:
        self.folders = list(folders)
        self.own: list[str] = []  # the user's files and packages, even under site-packages
        self.files: dict[str, tuple[Owner, str]] = {}
        self.entry = Place()
        self.coroutine: Any = None
        self.keeps_stacks = False
        self.max_lines: int | None = MAX_LINES

    def add_own(self, paths: Iterable[str]) -> None:
        for path in map(os.path.realpath, paths):
            self.own.append(path)
            self.folders.append(os.path.dirname(path))

    def enter(self, function: Any) -> None:
        """Note the function's first line. It is blamed if a decorator commits after the function returns."""
        while hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        code = getattr(function, "__code__", None)
        self.entry = self._on([(code.co_filename, code.co_firstlineno, code.co_name, 0)] if code else [])

    def current(self) -> Place:
        place = self._on(stack := stacks.current())
        if not place.lines and threading.current_thread() is not threading.main_thread():
            # The user's code is waiting for this thread, as it does for a test client's.
            waiting = stacks.stack_of(sys._current_frames().get(threading.main_thread().ident or 0))
            if not self._on(waiting).lines:
                waiting = stacks.of_a_coroutine(self.coroutine)
            place = self._on(stack + waiting)
        if place.lines:
            return place
        named = place if place.application else self.entry
        return named._replace(lines=self.entry.lines, stack=place.stack)

    def of(self, error: BaseException) -> Place:
        return self._on(stacks.of_an_error(error))._replace(stack=())

    def _on(self, stack: stacks.Stack) -> Place:
        lines: list[str] = []
        whole, application, innermost = [], [], ""
        frames: dict[Owner, list[Frame]] = {}
        for file, number, function, frame in stack:
            owner, name = self.files.get(file) or self.files.setdefault(file, self._identify(file))
            if owner is Owner.USER:
                lines.append(f"{name}:{number}")
            elif owner is Owner.APPLICATION and not lines:
                application.append(f"{name}:{number}")
            if not innermost and (lines or application):
                innermost = f"{name}:{function}"
            if self.keeps_stacks and owner is not Owner.TOOL:
                whole.append(f"{name}:{number} in {function}")
            if frame:
                frames.setdefault(owner, []).append(Frame(frame, function, f"{name}:{number}"))
        most, own = self.max_lines, frames.get(Owner.USER) or frames.get(Owner.APPLICATION, [])
        return Place(tuple(lines[:most]), tuple(application[:most]), tuple(whole), innermost, tuple(own))

    def _identify(self, file: str) -> tuple[Owner, str]:
        """Who owns a source file, and its short name."""
        if file.startswith("<"):
            return Owner.LIBRARY, file
        if file.startswith(PACKAGE + os.sep) and not file.startswith(SHIPPED_KIT):
            return Owner.TOOL, file
        path = os.path.realpath(file)
        root = library_root(path)
        if any(is_within(path, own) for own in self.own) or (root is None and path.endswith(".py")):
            base = next((f for f in self.folders if is_within(path, f)), os.path.dirname(path))
            return Owner.USER, relative(path, base)
        name = relative(path, root or os.path.dirname(path))
        is_installed = root not in (None, STANDARD_LIBRARY) and path.endswith(".py")
        is_plumbing = name.partition("/")[0].removesuffix(".py") in PLUMBING
        return Owner.APPLICATION if is_installed and not is_plumbing else Owner.LIBRARY, name


def library_root(path: str) -> str | None:
    """For a file that is installed or part of Python, the folder that it is imported from."""
    parts = path.split(os.sep)
    if ends := [n for n, part in enumerate(parts, 1) if part in INSTALL_FOLDERS]:
        return os.sep.join(parts[: ends[-1]])
    return STANDARD_LIBRARY if is_within(path, STANDARD_LIBRARY) else None
