"""Notice when a trial hands work to a thread of the tests', which the fork has left behind.

The call may then wait for ever. Or it replies, and the work that could have been torn off is never done.
"""

import sys
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

from effectgate.worker import stacks
from effectgate.worker.imports import replace_in


def install(give_up: Callable[[], object]) -> None:
    """A Queue, an Event and a Semaphore all wake a thread through a Condition."""
    wait, notify = threading.Condition.wait, threading.Condition.notify
    waiting = Counter[int]()  # threads of this process, by condition

    def counted_wait(condition: Any, timeout: float | None = None) -> bool:
        waiting[id(condition)] += 1
        try:
            return wait(condition, timeout)
        finally:
            waiting[id(condition)] -= 1

    def checked_notify(condition: Any, n: int = 1) -> None:
        if len(condition._waiters) > waiting[id(condition)] and not _is_logging():
            give_up()
        notify(condition, n)

    def check_executors(module: Any) -> dict[str, object]:
        submit = module.ThreadPoolExecutor.submit

        def checked_submit(executor: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not all(thread.is_alive() for thread in executor._threads) and not executor._shutdown:
                give_up()
            return submit(executor, *args, **kwargs)

        module.ThreadPoolExecutor.submit = checked_submit
        return {}

    threading.Condition.wait = counted_wait  # type: ignore[assignment, method-assign]
    threading.Condition.notify = checked_notify  # type: ignore[assignment, method-assign]
    replace_in("concurrent.futures.thread", check_executors)


def _is_logging() -> bool:
    return any(frame.f_globals.get("__name__") == "logging" for frame in stacks.outwards(sys._getframe()))
