"""The Linux system calls that can change a file, reach a server or signal a process, and a filter for them.

The filter makes each of them wait until runner/supervisor.py has answered it.
"""

import os
import re
import struct
import sys
from collections.abc import Collection
from typing import NamedTuple

from effectgate.worker.guards.audit import WRITE_FLAGS


class SystemCall(NamedTuple):
    name: str
    x86_64: int
    aarch64: int | None
    # What each argument is. A link at the end of a `path` is followed, and one at the end of a `name` is not.
    # Both start at the `folder` before them, which is a descriptor.
    arguments: str
    guard: str = "files"  # its word in a suite's "allow"

    @property
    def roles(self) -> list[str]:
        return self.arguments.split()


SYSTEM_CALLS = (
    SystemCall("open", 2, None, "path flags mode"),
    SystemCall("openat", 257, 56, "folder path flags mode"),
    SystemCall("creat", 85, None, "path"),
    SystemCall("truncate", 76, 45, "path"),
    SystemCall("rename", 82, None, "name name"),
    SystemCall("renameat", 264, 38, "folder name folder name"),
    SystemCall("renameat2", 316, 276, "folder name folder name"),
    SystemCall("mkdir", 83, None, "name"),
    SystemCall("mkdirat", 258, 34, "folder name"),
    SystemCall("rmdir", 84, None, "name"),
    SystemCall("unlink", 87, None, "name"),
    SystemCall("unlinkat", 263, 35, "folder name"),
    SystemCall("link", 86, None, "path name"),
    SystemCall("linkat", 265, 37, "folder path folder name"),
    SystemCall("symlink", 88, None, "_ name"),
    SystemCall("symlinkat", 266, 36, "_ folder name"),
    SystemCall("mknod", 133, None, "name"),
    SystemCall("mknodat", 259, 33, "folder name"),
    SystemCall("chmod", 90, None, "path"),
    SystemCall("fchmod", 91, 52, "file"),
    SystemCall("fchmodat", 268, 53, "folder path"),
    SystemCall("fchmodat2", 452, 452, "folder path"),
    SystemCall("chown", 92, None, "path"),
    SystemCall("lchown", 94, None, "name"),
    SystemCall("fchown", 93, 55, "file"),
    SystemCall("fchownat", 260, 54, "folder path"),
    SystemCall("utime", 132, None, "path"),
    SystemCall("utimes", 235, None, "path"),
    SystemCall("futimesat", 261, None, "folder path"),
    SystemCall("utimensat", 280, 88, "folder path"),
    SystemCall("setxattr", 188, 5, "path"),
    SystemCall("lsetxattr", 189, 6, "name"),
    SystemCall("fsetxattr", 190, 7, "file"),
    SystemCall("removexattr", 197, 14, "path"),
    SystemCall("lremovexattr", 198, 15, "name"),
    SystemCall("fremovexattr", 199, 16, "file"),
    SystemCall("bind", 49, 200, "socket address size"),
    SystemCall("connect", 42, 203, "socket address size", "network"),
    SystemCall("sendto", 44, 206, "socket _ _ _ address size", "network"),
    SystemCall("sendmsg", 46, 211, "socket message", "network"),
    SystemCall("sendmmsg", 307, 269, "socket message", "network"),
    SystemCall("kill", 62, 129, "process signal", "subprocess"),
)
# The supervisor can't read these calls' arguments, so the filter says that they don't exist, as on an older
# Linux. A library then falls back on the calls above.
WITHHELD = {"io_uring_setup": 425, "openat2": 437, "setxattrat": 463, "removexattrat": 466}


class Machine(NamedTuple):
    architecture: int  # the AUDIT_ARCH value that the filter sees
    seccomp: int  # the number of that system call
    syncs: tuple[int, int]  # those of fsync and fdatasync
    calls: dict[int, SystemCall]


MACHINES = {
    "x86_64": Machine(0xC000003E, 317, (74, 75), {call.x86_64: call for call in SYSTEM_CALLS}),
    "aarch64": Machine(0xC00000B7, 277, (82, 83), {c.aarch64: c for c in SYSTEM_CALLS if c.aarch64}),
}
MACHINE: Machine | None = None  # if system calls can be supervised here
LINUX: tuple[int, ...] = ()  # its version
if sys.platform == "linux":
    LINUX = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    if LINUX >= (5, 9) and sys.maxsize > 2**32:  # from 5.9 on, an answer can carry a descriptor
        MACHINE = MACHINES.get(os.uname().machine)

# The filter's language is classic BPF. It reads the kernel's `struct seccomp_data`, at these offsets.
NUMBER, ARCHITECTURE, ARGUMENTS = 0, 4, 16
LOAD, IF_EQUAL, IF_ANY_BIT, RETURN = 0x20, 0x15, 0x45, 0x06


def _step(code: int, value: int, skip_if_so: int = 0, skip_if_not: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_so, skip_if_not, value)


STEP_SIZE = len(_step(LOAD, 0))
ALLOW, ASK, SKIP, ABSENT = (_step(RETURN, each) for each in (0x7FFF0000, 0x7FC00000, 0x50000, 0x50000 | 38))


def filter_for(machine: Machine, allowed: Collection[str], line: int) -> bytes:
    """`line` is the socket on which the worker hands the filter over, before anyone can answer it."""
    steps = [_step(LOAD, ARCHITECTURE), _step(IF_EQUAL, machine.architecture, 1), ABSENT, _step(LOAD, NUMBER)]
    bodies = {number: [ABSENT] for number in WITHHELD.values()}
    # A trial's own files need not reach the disk, since a kill leaves the kernel's buffers as they are.
    bodies |= {number: [SKIP] for number in machine.syncs if "files" not in allowed}
    bodies |= {n: _body(call, line) for n, call in machine.calls.items() if call.guard not in allowed}
    for number, body in bodies.items():
        steps += [_step(IF_EQUAL, number, 0, len(body)), *body]
    return b"".join([*steps, ALLOW])


def _body(call: SystemCall, line: int) -> list[bytes]:
    """Asking takes time, so the filter itself lets through what an argument shows to be harmless."""

    def load(role: str) -> bytes:
        return _step(LOAD, ARGUMENTS + 8 * call.roles.index(role))

    if "flags" in call.roles:
        return [load("flags"), _step(IF_ANY_BIT, WRITE_FLAGS, 1), ALLOW, ASK]
    if "size" in call.roles:
        return [load("size"), _step(IF_EQUAL, 0, 1), ASK, ALLOW]
    if "message" in call.roles:
        return [load("socket"), _step(IF_EQUAL, line, 1), ASK, ALLOW]
    return [ASK]
