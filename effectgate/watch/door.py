"""The socket in the run's folder. Each message goes in on a connection of its own.

The tests may have mocked `os`, `open` or `socket`, and a mock must see nothing of this. So here, and in
all else that runs beside them, the functions come from `posix` and `_socket`.
"""

import _socket
import posix
from collections.abc import Callable
from contextlib import closing, suppress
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
    channel.sendall(dumps(message), _socket.MSG_NOSIGNAL)


def tell(folder: str, message: Message) -> None:
    try:
        with closing(connect(folder)) as channel:
            send(channel, message)
    except (ConnectionError, FileNotFoundError):  # the run is over, and the tests go on without it
        pass
    except OSError as error:  # such as for want of a descriptor
        with suppress(OSError):  # a link needs none. Another process may have left it first.
            posix.symlink(f"a process could not tell of its call: {error}", f"{folder}/failure")
