"""Ctrl-C, or a task's cancellation: where one can arrive, and how it does."""

import signal
import sys
import threading
from collections.abc import Callable, Sequence

from effectgate.model.statement import verb
from effectgate.worker import stacks
from effectgate.worker.sql.log import Draft

# No code can protect its own clean-up from an interrupt, and asyncio.shield keeps a cancellation out.
LEFT_IN_PEACE = ("__exit__", "__aexit__", "shield")


def can_arrive(method: str, in_transaction: bool) -> bool:
    """Whether an interrupt can arrive as the code calls this method of a connection or a cursor."""
    if method in ("rollback", "__exit__") or (method == "commit" and not in_transaction):
        return False
    # A coroutine is cancelled only where it waits, and it does not wait for sqlite3.
    is_main = threading.current_thread() is threading.main_thread() and not stacks.current_task()
    if not is_main and not stacks.is_a_drivers_thread():
        return False
    return not any(function in LEFT_IN_PEACE for _, _, function, _ in stacks.current())


def is_a_rollback(last: Sequence[Draft]) -> bool:
    """Whether the last statement is a rollback, or the RELEASE that follows a rollback to a savepoint."""
    verbs = [verb(statement.sql) for statement in last[-2:]]
    return verbs[-1:] == ["ROLLBACK"] or verbs == ["ROLLBACK", "RELEASE"]


def deliver(die: Callable[[], None]) -> None:
    """Send a real signal, so that code which handles or delays SIGINT gets to do so."""
    if stacks.is_a_drivers_thread():
        raise sys.modules["asyncio"].CancelledError
    if signal.getsignal(signal.SIGINT) is signal.SIG_DFL:
        die()
    signal.raise_signal(signal.SIGINT)
