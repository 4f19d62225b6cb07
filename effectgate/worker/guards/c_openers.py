"""Guard what opens a file, a connection or a process in C, and raises no audit event. See OPENERS."""

import functools
import os
from abc import ABCMeta
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from effectgate.worker.guards.audit import WRITE_FLAGS
from effectgate.worker.patch.functions import replace, replace_in
from effectgate.worker.sql.recorder import Recorder


class GuardedOpener(NamedTuple):
    module: str
    name: str  # of a function, or a class's method
    lifted_by: str | None  # in the suite's "allow"
    check: Callable[..., object]  # gets the recorder, then the opener's own arguments


def install(recorder: Recorder) -> None:
    in_force = [opener for opener in OPENERS if opener.lifted_by not in recorder.guard.allow]
    for module in dict.fromkeys(opener.module for opener in in_force):
        replace_in(module, functools.partial(_guarded, recorder, [o for o in in_force if o.module == module]))


def _guarded(recorder: Recorder, openers: list[GuardedOpener], module: ModuleType) -> dict[str, object]:
    replacements: dict[str, object] = {}
    for opener in openers:
        name, _, method = opener.name.partition(".")
        original: Any = replacements.get(name) or getattr(module, name)
        check = functools.partial(opener.check, recorder)
        if method and type(getattr(held := getattr(original, method), "__func__", held)) is FunctionType:
            replace(original, method, functools.partial(_checked, check=check))
        elif method:  # a class that is written in C can't be changed
            subclass: Any = replacements.get(name) or _stand_in_for(original)
            setattr(subclass, method, _checked_method(subclass.__base__, method, check))
            replacements[name] = subclass
        else:
            # A plain function would become a method when a class keeps it, as pathlib does on 3.10.
            replacements[name] = checked = staticmethod(_checked(original, check))
            if original in os.supports_dir_fd:
                os.supports_dir_fd.add(checked)
    return replacements


def _checked(original: Callable[..., Any], check: Callable[..., object]) -> Callable[..., Any]:
    @functools.wraps(original)
    def checked(*args: Any, **kwargs: Any) -> Any:
        check(*args, **kwargs)
        return original(*args, **kwargs)

    return checked


def _checked_method(cls: type, name: str, check: Callable[..., object]) -> object:
    method, held = getattr(cls, name), vars(cls).get(name)
    if held is None or getattr(method, "__self__", None) is not cls:
        return _checked(method, check)
    # A class method, which must get the subclass that it is called on.
    unbound = functools.wraps(method)(lambda on, /, *args, **kwargs: held.__get__(None, on)(*args, **kwargs))
    return classmethod(_checked(unbound, check))


def _stand_in_for(real: type) -> type:
    """Make a subclass. `isinstance` also accepts the real class's instances, which the driver still makes."""

    class Alike(ABCMeta):  # its isinstance asks this too, and a user's subclass may be abstract
        def __subclasscheck__(cls, other: type) -> bool:
            return issubclass(other, real) if cls is stand_in else super().__subclasscheck__(other)

    stand_in: type = Alike(real.__name__, (real,), {"__module__": real.__module__, "__doc__": real.__doc__})
    return stand_in


def _apsw(recorder: Recorder, /, *args: Any, **kwargs: Any) -> None:
    recorder.other_drivers.opening_apsw(*args, **kwargs)


def _opens_a_database(driver: str) -> Callable[..., object]:
    return lambda recorder, /, database, *_, **__: recorder.other_drivers.opening(driver, database)


def _dbm(recorder: Recorder, path: Any, flag: str = "r", *_: object) -> None:
    if not flag.startswith("r"):
        recorder.guard.file(path)


def _new_file(recorder: Recorder, /, path: Any, *_: object, dir_fd: int | None = None, **__: object) -> None:
    recorder.guard.file(path, dir_fd)


def _open(recorder: Recorder, /, path: Any, flags: int, mode: int = 0, *, dir_fd: int | None = None) -> None:
    if dir_fd is not None and flags & WRITE_FLAGS:  # this has an audit event, which leaves dir_fd out
        recorder.guard.file(path, dir_fd)


def _fork_exec(recorder: Recorder, command: list[Any], *_: object) -> None:
    recorder.guard.process(os.fsdecode(command[0]))


def _connects(to: str, driver: str = "") -> Callable[..., None]:
    def check(recorder: Recorder, /, *_: object, **__: object) -> None:
        recorder.other_drivers.server_driver = driver
        recorder.guard.network(f"connect or send to {to}")  # without the arguments, which may hold a password

    return check


PSYCOPG, PSYCOPG2 = _connects("PostgreSQL", "psycopg"), _connects("PostgreSQL", "psycopg2")
MYSQL, ANY_SERVER = _connects("MySQL", "MySQLdb"), _connects("a server, through asyncio")
OPENERS = (
    GuardedOpener("apsw", "Connection.__init__", None, _apsw),
    GuardedOpener("cysqlite._cysqlite", "connect", None, _opens_a_database("cysqlite")),
    GuardedOpener("libsql.libsql", "connect", None, _opens_a_database("libsql")),
    GuardedOpener("_dbm", "open", "files", _dbm),
    GuardedOpener("_gdbm", "open", "files", _dbm),
    GuardedOpener("posix", "mkfifo", "files", _new_file),
    GuardedOpener("posix", "mknod", "files", _new_file),
    GuardedOpener("posix", "open", "files", _open),
    # multiprocessing calls this one directly.
    GuardedOpener("_posixsubprocess", "fork_exec", "subprocess", _fork_exec),
    GuardedOpener("psycopg.connection", "Connection.connect", "network", PSYCOPG),
    GuardedOpener("psycopg.connection_async", "AsyncConnection.connect", "network", PSYCOPG),
    GuardedOpener("psycopg.pq", "PGconn.connect", "network", PSYCOPG),
    GuardedOpener("psycopg.pq", "PGconn.connect_start", "network", PSYCOPG),
    GuardedOpener("psycopg.pq", "PGconn.ping", "network", PSYCOPG),
    GuardedOpener("psycopg2._psycopg", "_connect", "network", PSYCOPG2),
    GuardedOpener("psycopg2._psycopg", "connection.__init__", "network", PSYCOPG2),
    GuardedOpener("MySQLdb._mysql", "connect", "network", MYSQL),
    GuardedOpener("MySQLdb._mysql", "connection.__init__", "network", MYSQL),
    GuardedOpener("asyncio.windows_events", "IocpProactor.connect", "network", ANY_SERVER),
    GuardedOpener("asyncio.windows_events", "IocpProactor.connect_pipe", "network", ANY_SERVER),
    GuardedOpener("asyncio.windows_events", "IocpProactor.sendto", "network", ANY_SERVER),
)
