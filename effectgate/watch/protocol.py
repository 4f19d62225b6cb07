"""What the watched processes tell the main one, through a socket in the run's folder.

The tests may have mocked `os`, `open` or `socket`, and a mock must not see our calls. So this module and
the agent use `posix` and `_socket` instead.
"""

import _socket
import os
import sys
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from pickle import dumps
from typing import NamedTuple

from effectgate.model.outcome import CallSummary

if sys.platform != "win32":  # the messages are also used there, by tests on values
    import posix

FETCHED = "effectgate-fetched-"  # starts the name of a database's copy in a trial's temporary folder
NOT_FORKED = "the tests' process could not be forked for a trial"


class RunningTest(NamedTuple):  # the test that makes a call, and how to run it alone
    name: str
    runners: tuple[str, ...] = ()  # if the command has one of these words, it can be narrowed:
    dropped: tuple[str, ...] = ()  # by taking these words out
    added: tuple[str, ...] = ()  # and putting these at its end


class DatabaseName(NamedTuple):  # a database that the tests have
    name: str  # an absolute path, or the name of a database in memory
    in_memory: bool = False


class CallBegins(NamedTuple):
    caller: int  # the id of its process, which makes one call at a time
    test: RunningTest
    label: str
    is_a_request: bool = False
    calling_function: str = ""  # the project's own function, if one is making the call and not a test
    start: str = ""  # the folder that gets a copy of each database, as it is before the call
    ignore: tuple[str, ...] = ()  # tables and columns that a framework keeps for itself
    other_threads: int = 0


class Woken(NamedTuple):
    """A call needs trials. The connection that brings this message leads to the call's fork server."""

    caller: int
    server: int


class CallEnded(NamedTuple):  # the real call is over
    caller: int
    summary: CallSummary
    failure: str = ""  # why there was no fork server, if there was none


class Writer(NamedTuple):
    function: str  # a function that wrote outside any call, spelled as for --function


class Unswept(NamedTuple):  # rows were changed by code that no trial runs
    test: RunningTest
    label: str
    tables: frozenset[str] | None  # of a thread or a task; None for a call that overlaps another


class Hooked(NamedTuple):
    function: str
    problem: str | None


AgentMessage = CallBegins | Woken | CallEnded | Writer | Unswept | Hooked


def with_address(folder: str, act: Callable[[str], object]) -> None:
    """Bind or connect. An address holds only 107 bytes, and the folder's path may be longer."""
    descriptor = posix.open(folder, posix.O_RDONLY)
    try:
        act(f"/proc/self/fd/{descriptor}/socket")
    finally:
        posix.close(descriptor)


def connect(folder: str) -> _socket.socket:
    channel = _socket.socket(_socket.AF_UNIX)
    try:
        channel.settimeout(None)  # whatever default the tests have set
        with_address(folder, channel.connect)
    except OSError:
        channel.close()
        raise
    return channel


def send(channel: _socket.socket, message: AgentMessage) -> None:
    channel.sendall(dumps(message), _socket.MSG_NOSIGNAL)


def tell(folder: str, message: AgentMessage) -> None:
    try:
        with closing(connect(folder)) as channel:
            send(channel, message)
    except (ConnectionError, FileNotFoundError):  # the run is over, and the tests go on without it
        pass
    except OSError as error:  # such as for want of a descriptor
        with suppress(OSError):  # a symlink needs no descriptor; another process may have made it
            posix.symlink(f"a process could not tell of its call: {error}", f"{folder}/failure")


def private_name(source: DatabaseName) -> str:
    """A database's file name in a trial's folder. Reports show it if a call changes two databases."""
    whole = source.name if source.in_memory else os.path.realpath(source.name)
    short = "memory" if source.in_memory else os.path.basename(whole)[-60:]
    return f"{short}~{zlib.crc32(os.fsencode(whole)):08x}"
