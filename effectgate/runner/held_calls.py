"""Read what a system call that is held back asks for, from its arguments and its caller's memory."""

import os
import re
import socket
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from effectgate.worker.guards.system_calls import SystemCall

WORKING_DIRECTORY = -100  # in place of a folder's descriptor
MAX_PATH, MAX_ADDRESS = 4096, 128
STREAMS = {"/dev/stdin": "/dev/fd/0", "/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}
OWN_PROCESS = re.compile(r"^/(proc/self|proc/thread-self|dev(?=/fd/))(?=/)")


class HeldCall(NamedTuple):
    call: SystemCall
    caller: int  # the id of its thread
    numbers: Mapping[str, int] = {}  # its arguments, by their roles
    paths: tuple[str, ...] = ()  # absolute, with no link on the way; for a Unix socket, its address
    host: tuple[str, int] | None = None  # with the port
    is_datagram: bool = False


def can_read(process: int) -> bool:
    with suppress(OSError):
        os.close(os.open(f"/proc/{process}/mem", os.O_RDONLY))
        return True
    return False


def read_arguments(held: HeldCall, arguments: Sequence[int]) -> HeldCall:
    caller, given = held.caller, list(zip(held.call.roles, arguments))
    held = held._replace(numbers={role: _as_int(value) for role, value in given})
    if "socket" in held.numbers:
        return _with_address(held, dict(given))
    paths, start = [], "cwd"
    for role, value in given:
        if role == "folder":
            start = "cwd" if _as_int(value) == WORKING_DIRECTORY else f"fd/{_as_int(value)}"
        elif role in ("path", "name"):
            name = _text(_memory(caller, value, MAX_PATH))
            paths.append(_resolved(caller, start, name, follows_a_link=role == "path"))
        elif role == "file" and os.path.exists(path := os.readlink(f"/proc/{caller}/fd/{_as_int(value)}")):
            paths.append(path)  # so a pipe or a deleted file is left out
    return held._replace(paths=tuple(paths))


def _with_address(held: HeldCall, given: Mapping[str, int]) -> HeldCall:
    caller = held.caller
    if "message" in given:  # a struct msghdr starts with these two
        pointer, size = struct.unpack("QI", _memory(caller, given["message"], 12).ljust(12, b"\0"))
    else:
        pointer, size = given["address"], _as_int(given["size"])
    address = _memory(caller, pointer, size)[:MAX_ADDRESS].ljust(MAX_ADDRESS, b"\0")
    family, port = address[0], int.from_bytes(address[2:4], "big")
    if family == socket.AF_UNIX and (name := _text(address[2:])):
        return held._replace(paths=(_resolved(caller, "cwd", name, held.call.name != "bind"),))
    if family == socket.AF_UNIX and held.call.name != "bind":
        return held._replace(paths=("@" + _text(address[3:]),))  # an abstract socket, which is no file
    if family not in (socket.AF_INET, socket.AF_INET6):  # such as netlink, which asks the kernel itself
        return held
    host = socket.inet_ntop(family, address[4:8] if family == socket.AF_INET else address[8:24])
    protocol = os.getxattr(f"/proc/{caller}/fd/{held.numbers['socket']}", "system.sockprotoname")
    return held._replace(host=(host, port), is_datagram=protocol.startswith(b"UDP"))


def _resolved(caller: int, start: str, name: str, follows_a_link: bool) -> str:
    name = OWN_PROCESS.sub(f"/proc/{caller}", STREAMS.get(name, name))  # "self" would mean us
    path = os.path.join(f"/proc/{caller}/{start}", name).rstrip("/") or "/"
    folder, last = os.path.split(path)
    if follows_a_link or last in (".", ".."):
        return os.path.realpath(path)
    return os.path.join(os.path.realpath(folder), last)


def _memory(caller: int, pointer: int, size: int) -> bytes:
    if not pointer:
        return b""
    memory = os.open(f"/proc/{caller}/mem", os.O_RDONLY)
    try:
        return os.pread(memory, min(size, MAX_PATH), pointer)
    finally:
        os.close(memory)


def _text(data: bytes) -> str:
    return os.fsdecode(data.partition(b"\0")[0])


def _as_int(register: int) -> int:
    """An argument of C's type int fills only half of its register."""
    return (register + 2**31) % 2**32 - 2**31
