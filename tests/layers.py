"""`python layers.py seccomp,landlock COMMAND...` runs a command as on a Linux that lacks those layers.

With no arguments it prints the layers that this system has. It shares no code with the tool.
"""

import ctypes
import os
import struct
import sys

NUMBERS = {"landlock": 444, "seccomp": {"x86_64": 317, "aarch64": 277}.get(os.uname().machine, -1)}
LOAD_NUMBER, IF_EQUAL, RETURN, NO_SUCH_CALL, ALLOW, NEW_LISTENER = 0x20, 0x15, 0x06, 0x50026, 0x7FFF0000, 8
libc = ctypes.CDLL(None)


def call(*arguments):
    return libc.syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))


def remove(layers, flags=0):
    steps = [(LOAD_NUMBER, 0, 0, 0)]
    for layer in layers:
        steps += [(IF_EQUAL, 0, 1, NUMBERS[layer]), (RETURN, 0, 0, NO_SUCH_CALL)]
    steps.append((RETURN, 0, 0, ALLOW))
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    libc.prctl(38, *map(ctypes.c_long, (1, 0, 0, 0)))  # no new privileges
    return call(NUMBERS["seccomp"], 1, flags, struct.pack("HP", len(steps), ctypes.addressof(program))) >= 0


if sys.argv[1:]:
    assert remove(sys.argv[1].split(","))
    os.execv(sys.argv[2], sys.argv[2:])
print("seccomp" * remove((), NEW_LISTENER), "landlock" * (call(NUMBERS["landlock"], None, 0, 1) >= 2))
