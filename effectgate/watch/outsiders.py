"""Tell the running call's own code from the tests' other threads and tasks, whose work no trial makes."""

import functools
import sys
import threading
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from itertools import takewhile
from threading import current_thread
from types import ModuleType
from typing import Any, NamedTuple

from effectgate.watch.writers import OF_THE_TESTS, module_of, name_of
from effectgate.worker import stacks
from effectgate.worker.imports import replace_in
from effectgate.worker.places import PLUMBING


class Origin(NamedTuple):
    """Of a thread or a task. Calls are numbered from 1."""

    started_by: int = 0  # the call, if it was one
    calls_missed: int = 0  # that had ended before, and so can have left it no work


_calls_begun = _calls_ended = 0
_works_for = ContextVar("effectgate", default=0)  # frameworks carry this to the threads that serve a call
_origins: "weakref.WeakKeyDictionary[object, Origin]" = weakref.WeakKeyDictionary()
_driver_thread = threading.local()


def install() -> None:
    start = threading.Thread.start

    @functools.wraps(start)
    def noted_start(thread: threading.Thread) -> None:
        _origins[thread] = _origin_of_a_child()
        start(thread)

    threading.Thread.start = noted_start  # type: ignore[method-assign, assignment]
    replace_in("asyncio.base_events", _note_tasks)


def _note_tasks(base_events: ModuleType) -> dict[str, object]:
    create_task = base_events.BaseEventLoop.create_task

    @functools.wraps(create_task)
    def noted_task(*args: Any, **kwargs: Any) -> Any:
        task = create_task(*args, **kwargs)
        _origins[task] = _origin_of_a_child()
        return task

    base_events.BaseEventLoop.create_task = noted_task
    return {}


def _origin() -> Origin:
    return _origins.get(stacks.current_task() or current_thread(), Origin())


def _origin_of_a_child() -> Origin:
    if is_part_of_the_call():
        return Origin(_calls_begun, _calls_ended)
    return _origin() if background_worker() else Origin(0, _calls_ended)


def begin_a_call() -> None:
    global _calls_begun
    _calls_begun += 1
    _works_for.set(_calls_begun)


def end_the_call() -> None:
    global _calls_ended
    _calls_ended += 1


def is_part_of_the_call() -> bool:
    return _calls_begun > _calls_ended and _calls_begun in (_works_for.get(), _origin().started_by)


def background_worker() -> str | None:
    """The function that this thread or task runs, if it may be finishing a call's work on its own."""
    if hasattr(_driver_thread, "worker"):
        return _driver_thread.worker  # type: ignore[no-any-return]
    if is_part_of_the_call() or _origin().calls_missed == _calls_begun:
        return None
    outermost = None
    # Below a task lie the event loop and whoever runs that.
    for frame in takewhile(lambda f: f.f_code.co_name != "_run_once", stacks.outwards(sys._getframe())):
        package = module_of(frame).partition(".")[0]
        may_serve_the_call = package == "concurrent" and _calls_begun > _calls_ended  # as a pool's thread
        if may_serve_the_call or OF_THE_TESTS.search(module_of(frame)):
            return None
        if package not in sys.stdlib_module_names:
            outermost = None if package in (*PLUMBING, "effectgate") else name_of(frame)
    return outermost


def on_its_behalf(work: Callable[..., Any]) -> Callable[..., Any]:
    """For a driver that runs each statement on a thread of its own."""
    worker = background_worker()

    def on_the_thread(*args: Any, **kwargs: Any) -> Any:
        _driver_thread.worker = worker
        return work(*args, **kwargs)

    return on_the_thread
