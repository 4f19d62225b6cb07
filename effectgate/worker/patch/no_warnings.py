"""Avoid Python's DeprecationWarnings for what we do. The user's filters may turn them into errors."""

import sys
import warnings
from collections.abc import Callable
from typing import TypeVar

if sys.platform != "win32":
    import posix  # the tests may have mocked `os`

THREADS = "/proc/self/task"  # `threading` does not know those that C code starts

Done = TypeVar("Done")


def unwarned(act: Callable[[], Done], may_warn: bool) -> Done:
    if not may_warn:  # changing the filters makes Python repeat warnings that it shows only once
        return act()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        return act()


def fork() -> int:
    """From Python 3.12 a fork warns of other threads. From 3.15 that can raise, once the child exists."""
    return unwarned(posix.fork, may_warn=sys.version_info >= (3, 12) and not is_the_only_thread())


def is_the_only_thread() -> bool:
    return posix.access(THREADS, posix.F_OK) and len(posix.listdir(THREADS)) == 1
