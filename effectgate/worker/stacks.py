"""The frames that led to a statement, also where one task or thread has handed the work to another."""

import opcode
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, MutableMapping
from types import FrameType, ModuleType
from typing import Any, TypeVar

from effectgate.worker.patch.functions import replace_in, wrap_in

MAX_INHERITED = 300  # a task that starts its successor would add frames without end
EVENT_LOOP = "_run_once"  # the function that runs a task

Stack = list[tuple[str, int, str, int]]  # file, line, function and the frame's number, innermost first
Note = TypeVar("Note")

_creators: "weakref.WeakKeyDictionary[object, Stack]" = weakref.WeakKeyDictionary()  # by task
_driver_thread = threading.local()
floor: FrameType | None = None  # under watch, stacks end here, since the test's own frames lie below
numbers: Iterator[int] | None = None  # if it is set, each frame gets one of these; otherwise they are 0


def install() -> None:
    """Follow stacks across tasks and threads. Async SQLAlchemy and aiosqlite use both to commit."""
    note_each_task(_creators, lambda: current()[:MAX_INHERITED])
    tell_the_drivers_thread(_driver_thread, current)


def current() -> Stack:
    if caller := getattr(_driver_thread, "caller", None):
        return list(caller)
    stack = stack_of(sys._getframe())
    if _creators and (task := current_task()) and (creator := _creators.get(task)):
        # Below the task lies only the event loop.
        end = next((n for n, (_, _, function, _) in enumerate(stack) if function == EVENT_LOOP), len(stack))
        return stack[:end] + creator
    return stack


def is_a_drivers_thread() -> bool:
    return hasattr(_driver_thread, "caller")


def of_a_coroutine(coroutine: Any) -> Stack:
    if (frame := getattr(coroutine, "cr_frame", None)) is None:
        return []
    return of_a_coroutine(coroutine.cr_await) + stack_of(frame)[:1]


def of_an_error(error: BaseException) -> Stack:
    stack, link = [], error.__traceback__
    while link:
        stack.append((link.tb_frame.f_code.co_filename, link.tb_lineno, link.tb_frame.f_code.co_name, 0))
        link = link.tb_next
    return stack[::-1]


def is_from_the_system(error: BaseException, code: int) -> bool:
    """Whether it is an OSError with this errno that the system raised, and not a `raise` statement."""
    link = error.__traceback__
    if not link or not isinstance(error, OSError) or error.errno != code:
        return False
    while link.tb_next:
        link = link.tb_next
    return opcode.opname[link.tb_frame.f_code.co_code[link.tb_lasti]] != "RAISE_VARARGS"


def current_task() -> object:
    try:
        return sys.modules["asyncio"].current_task()
    except (KeyError, AttributeError, RuntimeError):  # not imported, half imported, or no loop
        return None


def stack_of(frame: FrameType | None) -> Stack:
    codes = ((f, f.f_code) for f in outwards(frame))  # each look at `f_code` is an audit event
    return [(code.co_filename, f.f_lineno, code.co_name, _number(f) if numbers else 0) for f, code in codes]


def _number(frame: Any) -> int:
    """`id` won't do, since a later frame may get the same one. `f_trace` is free while nothing traces."""
    if numbers and type(frame.f_trace) is not int:
        frame.f_trace = next(numbers)
    return int(frame.f_trace)


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame and frame is not floor:
        yield frame
        frame = frame.f_back


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def is_logging() -> bool:
    return any(module_of(frame) == "logging" for frame in outwards(sys._getframe()))


def note_each_task(notes: MutableMapping[object, Note], ask: Callable[[], Note]) -> None:
    """Call `ask` wherever an asyncio task is created, and keep the answer under that task."""

    def create_task(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        task = original(*args, **kwargs)
        notes[task] = ask()
        return task

    wrap_in("asyncio.base_events", "BaseEventLoop.create_task", create_task)


def tell_the_drivers_thread(told: threading.local, ask: Callable[[], object]) -> None:
    """Call `ask` wherever aiosqlite is awaited. Its thread finds the answer in `told.caller`."""

    def hook(core: ModuleType) -> dict[str, object]:
        original: Any = getattr(core.Connection, "_execute", None)  # it is private, and may go

        async def execute(self: object, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            caller = ask()

            def on_the_thread() -> Any:
                told.caller = caller
                return work(*args, **kwargs)

            return await original(self, on_the_thread)

        if original:
            core.Connection._execute = execute
        return {}

    replace_in("aiosqlite.core", hook)
