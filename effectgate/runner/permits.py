"""Allow or deny a worker's system call. These are the guards' rules, for code that raises no audit event."""

import errno
import fcntl
import os
import re
import socket
import tempfile
import threading
from contextlib import suppress
from termios import TIOCOUTQ
from typing import NamedTuple

from effectgate.runner.held_calls import HeldCall
from effectgate.snapshot.files import is_within
from effectgate.worker.guards.audit import CHANGES_A_FILE, EMPTY_DEVICES, SHARED_MEMORY, is_bytecode

# The C library asks these daemons whenever it looks up a user or a host. That changes nothing.
NAME_SERVICES = (
    *("/run/nscd/", "/run/nslcd/", "/var/lib/sss/pipes/nss", "/run/samba/winbindd/", "/run/avahi-daemon/"),
    *("/run/systemd/userdb/", "/run/systemd/resolve/", "/run/systemd/machine/"),
)
DNS_PORT = 53
# syslog() and uuid1() try these paths, and work without them. So we deny them, and report nothing.
DISPENSABLE = re.compile(r"^/dev/log$|^/run/systemd/journal/|/run/uuidd/|/var/lib/libuuid/")
UDP_CORK = 1


class Violation(NamedTuple):  # a guard has stopped the call
    action: str
    guard: str


class Substitute(NamedTuple):  # a descriptor that the caller gets in place of what it asked for
    descriptor: int
    replaced: int | None = None  # the caller's own descriptor, if this one is to replace it


# None lets the call go on. A number is its result; a negative number is an error that is not reported.
Answer = Violation | Substitute | int | None


class Permits:
    def __init__(self, folder: str, temporary: str) -> None:
        self.folder, self.temporary = folder, temporary
        self.worker = 0  # it leads the session that all its processes are in
        self.bytecode = ""  # the worker's sys.pycache_prefix
        self.immutable: set[str] = set()  # databases that the worker is about to read
        self.made_in_shared_memory: set[str] = set()
        self.corked: dict[int, tuple[socket.socket, Violation]] = {}  # by the caller's descriptor
        self.corking = threading.Lock()

    def answer(self, held: HeldCall) -> Answer:
        if any(map(DISPENSABLE.search, held.paths)):
            return -errno.EACCES
        try:
            if held.call.guard == "files":
                return self._for_files(held)
            return self._for_network(held) if held.call.guard == "network" else self._for_kill(held)
        except OSError as error:  # from something that we did for the caller
            return -(error.errno or errno.EIO)

    def held_datagram(self) -> Violation | None:
        """The violation, if the code has sent data on a connected UDP socket. The data never left."""
        with self.corking:
            held = [why for sock, why in self.corked.values() if any(fcntl.ioctl(sock, TIOCOUTQ, bytes(4)))]
        return next(iter(held), None)

    def close(self) -> None:
        for corked, _ in self.corked.values():
            corked.close()
        self.corked.clear()
        for path in self.made_in_shared_memory:
            with suppress(OSError):
                os.unlink(path)

    def _for_files(self, held: HeldCall) -> Answer:
        name, flags = held.call.name, held.numbers.get("flags")
        outside = [path for path in held.paths if not self._is_own(path)]
        if not outside:
            self.made_in_shared_memory.difference_update(held.paths if name.startswith("unlink") else ())
            return None
        path = outside[0]
        if name.startswith("mkdir") and os.path.lexists(path):
            return -errno.EEXIST
        if all(is_bytecode(each, self.bytecode) for each in held.paths):
            return _write_bytecode(held)
        if flags is not None:
            if path in EMPTY_DEVICES or path == "/dev/tty" or is_within(path, f"/proc/{held.caller}"):
                return None  # a worker has no terminal
            if flags & os.O_TMPFILE == os.O_TMPFILE:  # C's tmpfile() does not heed TMPDIR
                return self._unnamed_file()
            if path in self.immutable:
                self.immutable.remove(path)
                return -errno.EACCES
        # Even a reader of a WAL database asks to write these two files. A writer never gets this far.
        if path.endswith(("-wal", "-shm")) and os.path.isfile(path[:-4]):
            if name == "fchown" or flags is not None:
                return -errno.EACCES if os.path.exists(path) else self._unnamed_file()
        if len(outside) == 1 and os.path.dirname(path) == SHARED_MEMORY and not os.path.lexists(path):
            if not ((flags or 0) & os.O_CREAT or name.startswith("link")):
                return -errno.ENOENT
            self.made_in_shared_memory.add(path)  # such as the semaphore of a multiprocessing.Lock
            return None
        return Violation(CHANGES_A_FILE.format(path), "files")

    def _is_own(self, path: str) -> bool:
        is_inside = is_within(path, self.folder) or is_within(path, self.temporary)
        return is_inside or path in self.made_in_shared_memory

    def _unnamed_file(self) -> Substitute:
        with tempfile.TemporaryFile(dir=self.temporary) as file:
            return Substitute(os.dup(file.fileno()))

    def _for_network(self, held: HeldCall) -> Answer:
        for path in held.paths:
            if path.startswith("/") and not os.path.exists(path):  # there is no such server to reach
                return -errno.ENOENT
            if not (path.startswith(NAME_SERVICES) or self._is_own(path)):
                return Violation(f"connect or send to {path}", "network")
        if not held.host or (held.is_datagram and held.host[1] == DNS_PORT):
            return None
        violation = Violation(f"connect or send to {held.host}", "network")
        return self._cork(held, violation) if held.is_datagram and held.call.name == "connect" else violation

    def _cork(self, held: HeldCall, violation: Violation) -> Answer:
        """Give the caller a connected UDP socket that holds back all that is written to it.

        getaddrinfo() connects one to rank its answers, and sends nothing. Only a send is a violation.
        """
        assert held.host
        if earlier := self.held_datagram():
            return earlier
        number, family = held.numbers["socket"], socket.AF_INET6 if ":" in held.host[0] else socket.AF_INET
        with socket.socket(family, socket.SOCK_DGRAM) as new:
            new.setsockopt(socket.IPPROTO_UDP, UDP_CORK, 1)
            new.connect(held.host)
            with self.corking:
                if old := self.corked.get(number):
                    old[0].close()
                self.corked[number] = new.dup(), violation
            return Substitute(new.detach(), number)

    def _for_kill(self, held: HeldCall) -> Answer:
        target = held.numbers["process"]  # 0 stands for the caller's group, and -1 for every process
        is_harmless = not target or not held.numbers["signal"]
        if is_harmless or (target != -1 and os.getsid(abs(target)) == self.worker):
            return None
        return Violation(f"signal process {target}", "subprocess")


def _write_bytecode(held: HeldCall) -> Answer:
    """Write a .pyc for the worker. Landlock would refuse it, so each trial would compile anew."""
    if "flags" in held.numbers:
        return Substitute(os.open(held.paths[0], held.numbers["flags"], held.numbers["mode"]))
    if held.call.name.startswith("mkdir"):
        os.mkdir(held.paths[0])
    elif held.call.name.startswith("rename"):
        os.rename(held.paths[0], held.paths[1])
    elif held.call.name.startswith("unlink"):
        os.unlink(held.paths[0])
    else:
        return -errno.EACCES
    return 0
