"""The socket in the run's folder. Each message goes in on a connection of its own.

The tests may have mocked `os`, `open` or `socket`, and a mock must see nothing of this. So here, and in
all else that runs beside them, the functions come from `posix` and `_socket`.
"""

import _socket
import posix
from collections.abc import Callable
from contextlib import suppress
from pickle import dumps

from effectgate.watch.messages import Message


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
