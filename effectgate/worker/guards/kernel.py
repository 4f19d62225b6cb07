"""Have Linux enforce the guards, so that they hold for C code too. No process can undo this, or its forks.

There are two layers. A seccomp filter lets the main process deny and report each call that leaves the
trial. Landlock denies writes and TCP connections by itself, and tells nobody.
"""

import _socket
import os
import signal
import struct
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from effectgate.worker.guards import audit, system_calls

if sys.platform != "win32":
    import posix  # the tests may have mocked `os`

libc: Any = None
with suppress(ImportError, OSError):  # a Python may be built without ctypes, or linked statically
    if system_calls.LINUX:
        import ctypes

        libc = ctypes.CDLL(None)

NO_NEW_PRIVILEGES = 38  # both layers require this of a process that is not root's
CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446  # Landlock's system calls, on every machine
WRITE_FILE, REMOVE_FILE, MAKE_FILE, TRUNCATE, EVERY_OTHER_CHANGE = 0x2, 0x20, 0x100, 0x4000, 0x3FF2
CONNECT_TCP = 0x2
SET_FILTER, ALL_THREADS, NEW_LISTENER, IGNORE_SIGNALS_ONCE_HEARD = 1, 0x11, 0x8, 0x20

NOT_GUARDED = "C code is not guarded here: a library that opens files or sockets by itself reaches real ones"
LIFTED = 'C code is not guarded, since "allow": ["subprocess"] lifts the guards that the kernel enforces'
LANDLOCK_ALONE = (
    "C code is only partly guarded here, since seccomp can't be used: its writes to real files fail "
    "without a report, and it may reach a server"
)


def confine(guard: audit.Guard, line: int | None, when_stopped: Callable[[], object]) -> str | None:
    """`line` is a socket to the supervisor, if there is one. It returns a note if C code is not guarded."""
    folders, allowed = (guard.folder, guard.temporary), guard.allow
    if {"files", "network"}.issubset(allowed):
        return None
    if "subprocess" in allowed:  # the guards could not be lifted for a child alone
        return LIFTED
    if not libc or libc.prctl(NO_NEW_PRIVILEGES, *map(ctypes.c_long, (1, 0, 0, 0))):
        return NOT_GUARDED
    has_landlock = _apply_landlock(folders, allowed)
    if line is None or (listener := _apply_filter(allowed, line)) < 0:
        return LANDLOCK_ALONE if has_landlock else NOT_GUARDED
    signal.signal(signal.SIGRTMAX, lambda *_: when_stopped())
    channel = _socket.socket(fileno=line)
    channel.settimeout(None)  # whatever default the tests have set
    rights = _socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", listener)
    channel.sendmsg([os.fsencode(sys.pycache_prefix or "") + b"\0"], [rights])
    posix.close(listener)
    # SQLite opens even an immutable database for writing first, and does without if that fails.
    guard.on_immutable_database = lambda path: channel.send(os.fsencode(path))
    return None


def _system_call(*arguments: int | bytes | None) -> int:
    return int(libc.syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)))


def _apply_landlock(folders: Collection[str], allowed: Collection[str]) -> bool:
    version = _system_call(CREATE_RULESET, None, 0, 1)
    if version < 2:  # version 1 forbids any move from one folder to another
        return False
    changes = 0 if "files" in allowed else EVERY_OTHER_CHANGE | TRUNCATE * (version >= 3)
    connections = 0 if "network" in allowed else CONNECT_TCP * (version >= 4)
    if (rules := _system_call(CREATE_RULESET, struct.pack("QQ", changes, connections), 16, 0)) < 0:
        return False
    # Landlock can't tell a new semaphore in shared memory from a file that was there. The supervisor can.
    granted = {audit.SHARED_MEMORY: WRITE_FILE | REMOVE_FILE | MAKE_FILE | TRUNCATE}
    granted |= dict.fromkeys(audit.EMPTY_DEVICES, WRITE_FILE) | dict.fromkeys(folders, changes)
    for path, rights in granted.items():
        if rights & changes and posix.access(path, posix.F_OK):
            place = posix.open(path, posix.O_PATH)
            _system_call(ADD_RULE, rules, 1, struct.pack("=Qi", rights & changes, place), 0)
            posix.close(place)
    is_applied = _system_call(RESTRICT_SELF, rules, 0) == 0
    posix.close(rules)
    return is_applied


def _apply_filter(allowed: Collection[str], line: int) -> int:
    """Return the descriptor for the supervisor, or -1, as when a container already has such a filter."""
    assert system_calls.MACHINE
    steps = system_calls.filter_for(system_calls.MACHINE, allowed, line)
    buffer = ctypes.create_string_buffer(steps)
    program = struct.pack("HP", len(steps) // system_calls.STEP_SIZE, ctypes.addressof(buffer))
    flags = NEW_LISTENER | ALL_THREADS | IGNORE_SIGNALS_ONCE_HEARD * (system_calls.LINUX >= (5, 19))
    return _system_call(system_calls.MACHINE.seccomp, SET_FILTER, flags, program)
