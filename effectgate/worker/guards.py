"""Keep the user's code inside its folder. Guards prevent accidents; they are not a sandbox."""

import os
import sys
from collections.abc import Callable, Collection
from typing import Any, NoReturn
from urllib.parse import parse_qs, unquote, urlsplit

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# For each audit event: which arguments are paths that it changes, and which holds their dir_fd.
FILE_EVENTS: dict[str, dict[int, int | None]] = {
    "os.chflags": {0: None},
    "os.chmod": {0: 2},
    "os.chown": {0: 3},
    "os.link": {0: 2, 1: 3},
    "os.mkdir": {0: 2},
    "os.remove": {0: 1},
    "os.removexattr": {0: None},
    "os.rename": {0: 2, 1: 3},
    "os.rmdir": {0: 1},
    "os.setxattr": {0: None},
    "os.symlink": {1: 2},
    "os.truncate": {0: None},
    "os.utime": {0: 3},
    "shutil.rmtree": {0: None},
    "_winapi.CopyFile2": {1: None},
}
ACT_ON_THE_LINK = ("os.remove", "os.rename", "os.symlink")
SENDS = ("socket.connect", "socket.sendto", "socket.sendmsg")
LOOKUPS = ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr")
STARTS = (
    *("subprocess.Popen", "os.system", "os.exec", "os.spawn", "os.posix_spawn", "os.fork"),
    *("os.forkpty", "os.startfile", "_posixsubprocess.fork_exec", "_winapi.CreateProcess"),
)
EVENTS = {*FILE_EVENTS, *SENDS, *LOOKUPS, *STARTS, "open", "sqlite3.connect", "os.kill", "os.killpg"}


def is_within(path: str, folder: str) -> bool:
    return (os.path.normcase(path) + os.sep).startswith(os.path.normcase(os.path.join(folder, "")))


class Guard:
    """`refuse` ends the process, since the user's code could swallow an exception."""

    def __init__(
        self, folder: str, temporary: str, allow: Collection[str], refuse: Callable[[str, str], NoReturn]
    ) -> None:
        self.folder, self.temporary, self.allow, self.refuse = folder, temporary, allow, refuse
        self.worker_is_forking = False

    def install(self) -> None:
        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in EVENTS:
                self._check(event, arguments)

        def open_checked(path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
            if dir_fd is not None and flags & WRITE_FLAGS:  # the audit event leaves dir_fd out
                self._check_file("open", path, dir_fd)
            return native_open(path, flags, mode, dir_fd=dir_fd)

        sys.addaudithook(audit)
        native_open = os.open
        if native_open in os.supports_dir_fd:
            # Static, since pathlib on Python 3.10 keeps this in a class and it must not bind.
            vars(os)["open"] = staticmethod(open_checked)
            os.supports_dir_fd.add(os.open)
        if sys.platform != "win32" and "subprocess" not in self.allow:
            import _posixsubprocess

            # multiprocessing calls this directly, and before Python 3.14 that raises no event.
            def fork_exec(command: object, *_: object) -> NoReturn:
                self._refuse_unless_allowed("subprocess", f"start a process: {command}")
                raise AssertionError

            vars(_posixsubprocess)["fork_exec"] = fork_exec

    def database(self, name: Any) -> str | None:
        """Check a database that is about to be opened. Its path, if it is part of the state."""
        text, read_only = os.fsdecode(name), False
        if text.startswith("file:"):
            parts = urlsplit(text)
            options = parse_qs(parts.query)
            text = unquote(parts.path, errors="surrogateescape")
            if sys.platform == "win32" and text[2:3] == ":":
                text = text[1:]
            if options.get("mode") == ["memory"] or options.get("vfs") == ["memdb"]:
                return None
            read_only = options.get("mode") == ["ro"] or options.get("immutable") == ["1"]
        if text in ("", ":memory:"):
            return None
        path = os.path.realpath(text)
        if not read_only and not self._is_inside(path):
            self.refuse(
                f"open a database outside the trial's folder for writing: {path}",
                "use the path in EFFECTGATE_DATABASE, or mode=ro for one that is only read",
            )
        return path if is_within(path, self.folder) else None

    def _check(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "sqlite3.connect":
            self.database(arguments[0])
        elif event == "open":
            if arguments[2] & WRITE_FLAGS:
                self._check_file(event, arguments[0], None)
        elif event in FILE_EVENTS:
            for path, base in FILE_EVENTS[event].items():
                self._check_file(event, arguments[path], None if base is None else arguments[base])
        elif event in SENDS:
            # On Windows, asyncio's own socket pair is a loopback connection.
            if arguments[1] is not None and "socketpair" not in sys._getframe(2).f_code.co_name:
                self._refuse_unless_allowed("network", f"reach the network: {arguments[1]}")
        elif event in LOOKUPS:
            own_names = (None, "", "localhost", "127.0.0.1", "::1")
            if arguments[0] not in (*own_names, sys.modules["_socket"].gethostname()):
                self._refuse_unless_allowed("network", f"reach the network: {arguments[0]}")
        elif event in STARTS:
            if not self.worker_is_forking:
                command = arguments[0] if arguments else event
                self._refuse_unless_allowed("subprocess", f"start a process: {command}")
        elif arguments[0] != os.getpid() and arguments[1] != 0:
            self._refuse_unless_allowed("subprocess", f"signal process {arguments[0]}")

    def _check_file(self, event: str, name: Any, base: int | None) -> None:
        if isinstance(name, int):  # a descriptor, checked when it was opened
            return
        path = os.fsdecode(name)
        if base is not None and base >= 0:
            path = os.path.join(f"/proc/self/fd/{base}", path)
            if not os.path.isdir("/proc/self/fd"):
                return
        if event in ACT_ON_THE_LINK and os.path.islink(path):
            path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        else:
            path = os.path.realpath(path)
        bytecode = "__pycache__" in path.split(os.sep)[-2:] or (
            sys.pycache_prefix and is_within(path, os.path.realpath(sys.pycache_prefix))
        )
        harmless = (event == "open" and path == os.path.realpath(os.devnull)) or (
            event == "os.mkdir" and os.path.isdir(path)
        )
        if not (self._is_inside(path) or bytecode or harmless):
            self._refuse_unless_allowed("files", f"change a file outside the trial's folder: {path}")

    def _is_inside(self, path: str) -> bool:
        return is_within(path, self.folder) or is_within(path, self.temporary)

    def _refuse_unless_allowed(self, kind: str, action: str) -> None:
        if kind not in self.allow:
            remedy = f'stub it, or add "allow": ["{kind}"] to the suite if it may happen in every trial'
            self.refuse(action, remedy)
