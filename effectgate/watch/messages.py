"""What the watched processes tell the main one. Each message comes on a connection of its own.

The tests may have mocked `os`, `open` or `socket`, and a mock must see nothing of this. So here, and in
all else that runs beside them, the functions come from `posix` and `_socket`.
"""

import _socket
import posix
from collections.abc import Callable, Mapping
from contextlib import suppress
from pickle import dumps
from typing import NamedTuple

from effectgate.worker.messages import Sighting

HIDDEN_COMMITS = (
    "the call's writes are left to a transaction that it does not end, as under a fixture that rolls back; "
    "let the test commit for real, or name the function that commits"
)
LOST_THREAD = "the call waits for a thread, and none survives the fork into a trial; let the call start it"


class Test(NamedTuple):
    """The test that makes a call, and how to run it alone."""

    name: str
    runners: tuple[str, ...] = ()  # if the command has one of these words, it can be narrowed:
    dropped: tuple[str, ...] = ()  # by taking these words out
    added: tuple[str, ...] = ()  # and putting these at its end


class Source(NamedTuple):
    """A database that the tests have."""

    name: str  # an absolute path, or what tells it from the others in memory
    in_memory: bool = False


class Arrival(NamedTuple):
    """A call waits to be swept. The connection that brings this leads on to its sweeper."""

    caller: int  # the id of its process, which makes one call at a time
    sweeper: int
    test: Test
    label: str
    images: Mapping[Source, bytes]  # of the databases whose file, if any, does not hold all that they do
    other_threads: int


class Departure(NamedTuple):
    """The real call is over."""

    caller: int
    sighting: Sighting


class Writer(NamedTuple):
    function: str  # that wrote outside any call, as --function would name it


class Hooked(NamedTuple):
    function: str
    problem: str | None


Message = Arrival | Departure | Writer | Hooked


def at_the_door(folder: str, act: Callable[[str], object]) -> None:
    """Bind or connect. An address holds only 107 bytes, and the folder's path may be longer."""
    descriptor = posix.open(folder, posix.O_RDONLY)
    try:
        act(f"/proc/self/fd/{descriptor}/door")
    finally:
        posix.close(descriptor)


def connect(folder: str) -> _socket.socket:
    channel = _socket.socket(_socket.AF_UNIX)
    try:
        channel.settimeout(None)  # whatever default the tests have set
        at_the_door(folder, channel.connect)
    except OSError:
        channel.close()
        raise
    return channel


def send(channel: _socket.socket, message: Message) -> None:
    try:
        channel.sendall(dumps(message), _socket.MSG_NOSIGNAL)
    finally:
        channel.close()


def tell(folder: str, message: Message) -> None:
    with suppress(OSError):  # the run is over, and the tests go on without it
        send(connect(folder), message)
