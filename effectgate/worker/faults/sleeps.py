"""Skip the wait that follows an injected failure, so that a back-off takes no time.

Only the thread or task that met the failure skips one. Another may be sleeping to wait for it.
"""

import functools
import threading
import time
from types import ModuleType
from typing import Any

from effectgate.worker.patch.functions import replace_in
from effectgate.worker.stacks import current_task

_real_sleep = time.sleep
_may_skip: dict[int, object] = {}  # by thread: the task that met the failure, or None


def install() -> None:
    """Call it before the user's import, which may keep its own reference to either sleep."""
    vars(time)["sleep"] = _Sleep()
    replace_in("asyncio.tasks", _asyncio_sleep)


def skip_next() -> None:
    _may_skip[threading.get_ident()] = current_task()


class _Sleep:
    """Replaces time.sleep. Like the original, and unlike a function, it never becomes a method."""

    __module__, __name__ = "time", "sleep"
    __wrapped__ = _real_sleep

    def __call__(self, seconds: float, /) -> None:
        _real_sleep(seconds if _may_skip.pop(threading.get_ident(), self) is self else 0)

    def __reduce__(self) -> str:
        return "sleep"


def _asyncio_sleep(tasks: ModuleType) -> dict[str, object]:
    original = tasks.sleep

    @functools.wraps(original)
    async def sleep(delay: float, result: Any = None) -> Any:
        # A driver such as aiosqlite fails on a thread of its own, on behalf of some task.
        for thread, task in list(_may_skip.items()):
            if delay > 0 and task in (None, current_task()):
                _may_skip.pop(thread, None)
                delay = 0
        return await original(delay, result)

    return {"sleep": sleep}
