"""Keep the user's code inside its folder. Guards prevent accidents; they are not a sandbox."""

import _socket
import os
import sys
from collections.abc import Callable, Collection
from types import FrameType
from typing import Any, NamedTuple, NoReturn
from urllib.parse import parse_qs, unquote, urlsplit

from effectgate.model import errors, statement
from effectgate.snapshot.files import is_link, is_within
from effectgate.worker.stacks import module_of

STANDARD_LIBRARY = os.path.dirname(os.path.realpath(os.__file__))
WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# For each audit event: which arguments are paths that it changes, and which holds their dir_fd.
FILE_EVENTS: dict[str, dict[int, int | None]] = {
    **{event: {0: None} for event in ("os.chflags", "os.removexattr", "os.setxattr", "os.truncate")},
    **{event: {0: 1} for event in ("os.remove", "os.rmdir")},
    **{event: {0: 2} for event in ("os.chmod", "os.mkdir")},
    **{event: {0: 3} for event in ("os.chown", "os.utime")},
    **{event: {0: 2, 1: 3} for event in ("os.link", "os.rename")},
    **{event: {1: None} for event in ("_winapi.CopyFile2", "_winapi.CreateJunction")},
    "os.symlink": {1: 2},
    "shutil.rmtree": {0: None},
}
ACT_ON_THE_LINK = ("os.remove", "os.rename", "os.symlink")
CAN_LOSE_A_FILE = ("open", "os.remove", "os.rename", "os.truncate", "shutil.rmtree", "_winapi.CopyFile2")
SENDS = ("socket.connect", "socket.sendto", "socket.sendmsg")
LOOKUPS = ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr", "socket.getnameinfo")
STARTS = (
    *("subprocess.Popen", "os.system", "os.exec", "os.spawn", "os.posix_spawn", "os.fork"),
    *("os.forkpty", "os.startfile", "_winapi.CreateProcess"),
)
SIGNALS = ("os.kill", "os.killpg")
EVENTS = {*FILE_EVENTS, *SENDS, *LOOKUPS, *STARTS, *SIGNALS, "open", "socket.bind", "sqlite3.connect"}
# These parts of the standard library start a process only to ask about this machine.
ASK_THE_SYSTEM = ("platform.", "uuid.", "ctypes.util.")
SQLITES_TRUE = ("1", "on", "yes", "true")
EMPTY_DEVICES, SHARED_MEMORY = ("/dev/null", "/dev/zero"), "/dev/shm"
CHANGES_A_FILE = "change a file outside the trial's folder: {}"
Refuse = Callable[[str, str], NoReturn]  # gets the action and its remedy
Listener = Callable[[str, tuple[Any, ...]], None]

_listeners: list[Listener] = []


def stopped(place: statement.Place, action: str, remedy: str) -> errors.CannotRun:
    """`remedy` is the one for a suite, where a guard ends the whole run."""
    where = next(iter(place.lines or place.application), "the setup or a library")
    through = f" in {' < '.join(place.application)}" if place.application else ""
    problem = f"guard: {where} tried to {action}. That was stopped{through}"
    return errors.CannotRun(f"{problem}; {remedy}", doubt=errors.because(errors.Cause.GUARD, problem))


def remedy_for(guard: str) -> str:
    allow = f'add "allow": ["{guard}"] to the suite if it may happen in every trial'
    return f'name the function that does it under "outside", stub it, or {allow}'


def is_bytecode(path: str, prefix: str | None) -> bool:
    """`prefix` is a worker's sys.pycache_prefix."""
    is_in_a_cache = "__pycache__" in path.split(os.sep)[-2:]
    return is_in_a_cache or bool(prefix and is_within(path, os.path.realpath(prefix)))


def listen(listener: Listener) -> None:
    """Send the EVENTS here from now on. There is one hook, since each slows every look at a frame."""

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in EVENTS:
            _listeners[-1](event, arguments)

    _listeners.append(listener)
    if len(_listeners) == 1:
        sys.addaudithook(audit)


class Location(NamedTuple):  # what a database's name says, be it a path or a URI
    name: str  # a path; in memory, the name by which connections share it, if they do
    in_memory: bool = False
    read_only: bool = False
    immutable: bool = False


def locate(database: Any) -> Location:
    name = os.fsdecode(database)
    options: dict[str, list[str]] = {}
    if name.startswith("file:"):
        parts = urlsplit(name)
        name, options = unquote(parts.path, errors="surrogateescape"), parse_qs(parts.query)
        if sys.platform == "win32" and name[2:3] == ":":
            name = name[1:]
    is_memdb = options.get("vfs") == ["memdb"]
    if is_memdb or options.get("mode") == ["memory"] or name in ("", ":memory:"):
        is_shared = options.get("cache") == ["shared"] or (is_memdb and name.startswith("/"))
        return Location(name if is_shared else "", in_memory=True)
    immutable = options.get("immutable", [""])[0].lower() in SQLITES_TRUE  # SQLite heeds the first
    return Location(name, read_only=options.get("mode") == ["ro"], immutable=immutable)


def _standard_caller() -> str:
    """The function of the standard library that is acting, as module.name. Empty if other code is."""
    frame: FrameType | None = sys._getframe()
    while frame and module_of(frame).partition(".")[0] in ("effectgate", "subprocess"):
        frame = frame.f_back
    if frame and is_within(os.path.realpath(frame.f_globals.get("__file__") or ""), STANDARD_LIBRARY):
        return f"{frame.f_globals['__name__']}.{frame.f_code.co_name}"
    return ""


class Guard:
    """`refuse` ends the process, since the user's code could swallow an exception."""

    def __init__(self, folder: str, temporary: str, allow: Collection[str], refuse: Refuse) -> None:
        self.folder, self.temporary, self.allow, self.refuse = folder, temporary, allow, refuse
        self.worker_is_forking = False
        self.on_file_change: Callable[[str], None] = lambda path: None
        self.on_immutable_database: Callable[[str], object] = lambda path: None

    def database(self, name: Any, read_only: bool = False) -> str | None:
        """Check a database that is about to be opened. Return its path if it is part of the state."""
        location = locate(name)
        if location.in_memory:
            return None
        path = os.path.realpath(location.name)
        read_only |= location.read_only
        # An immutable database is still created if it is missing.
        if not read_only and location.immutable and os.path.exists(path):
            self.on_immutable_database(path)
            read_only = True
        if not read_only and not self.is_inside(path):
            if _standard_caller().startswith("dbm."):  # from Python 3.13 a shelf is kept in SQLite
                self.file(path)
            else:
                remedy = "use the path in EFFECTGATE_DATABASE, or mode=ro for one that is only read"
                self.refuse(f"open a database outside the trial's folder for writing: {path}", remedy)
        return path if is_within(path, self.folder) else None

    def network(self, action: str) -> None:
        self._refuse_unless_allowed("network", action)

    def process(self, command: object) -> None:
        if not self.worker_is_forking and not _standard_caller().startswith(ASK_THE_SYSTEM):
            self._refuse_unless_allowed("subprocess", f"start a process: {command}")

    def check(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "sqlite3.connect":
            self.database(arguments[0])
        elif event == "open":
            if arguments[2] & WRITE_FLAGS:
                self.file(arguments[0], event=event)
        elif event in FILE_EVENTS:
            for path, base in FILE_EVENTS[event].items():
                self.file(arguments[path], None if base is None else arguments[base], event)
        elif event == "socket.bind":
            # A Unix socket is a file, unless its name is empty or starts with a NUL.
            if isinstance(arguments[1], (str, bytes)) and os.fsencode(arguments[1])[:1].strip(b"\0"):
                self.file(arguments[1])
        elif event in SENDS:
            # On Windows a pair of sockets, such as asyncio's own, is a loopback connection.
            if arguments[1] is not None and not _standard_caller().endswith("socketpair"):
                self.network(f"connect or send to {arguments[1]}")
        elif event in LOOKUPS:
            host = arguments[0][0] if event == "socket.getnameinfo" else arguments[0]
            if host not in (None, "", "localhost", "127.0.0.1", "::1", _socket.gethostname()):
                self.network(f"look up the host {host}")
        elif event in STARTS:
            # Only the program is named, since its arguments may hold a password.
            commands = [os.fsdecode(a) for a in arguments if isinstance(a, (str, bytes, os.PathLike))]
            self.process(next((word for command in commands for word in command.split()), event))
        # Signal 0 only asks whether a process exists, but on Windows it is Ctrl-C.
        elif arguments[0] != os.getpid() and (arguments[1] != 0 or sys.platform == "win32"):
            self._refuse_unless_allowed("subprocess", f"signal process {arguments[0]}")

    def file(self, name: Any, base: int | None = None, event: str = "open") -> None:
        """Check a file that is about to be changed. `base` is the descriptor of the folder that it is in."""
        if isinstance(name, int):  # a descriptor, checked when it was opened
            return
        path = os.fsdecode(name)
        if base is not None and base >= 0:
            path = os.path.join(f"/proc/self/fd/{base}", path)
            if not os.path.isdir("/proc/self/fd"):
                return
        if event in ACT_ON_THE_LINK and is_link(path):
            path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        else:
            path = os.path.realpath(path)
        harmless = event == "open" and path == os.path.realpath(os.devnull)
        harmless = harmless or (event == "os.mkdir" and os.path.isdir(path))
        if not (self.is_inside(path) or is_bytecode(path, sys.pycache_prefix) or harmless):
            self._refuse_unless_allowed("files", CHANGES_A_FILE.format(path))
        if event in CAN_LOSE_A_FILE:
            self.on_file_change(path)

    def is_inside(self, path: str) -> bool:
        return is_within(path, self.folder) or is_within(path, self.temporary)

    def _refuse_unless_allowed(self, kind: str, action: str) -> None:
        if kind not in self.allow:
            self.refuse(action, remedy_for(kind))
