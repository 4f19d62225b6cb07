"""What a trial must know of a framework's transactions, tables and threads, and of the test runner."""

import _thread
import functools
import sys
import weakref
from types import FrameType, ModuleType
from typing import Any

from effectgate.model.errors import Cause, because, inconclusive
from effectgate.watch.protocol import RunningTest
from effectgate.worker.guards.other_drivers import OtherDrivers
from effectgate.worker.patch.functions import finish_import, wrap_in
from effectgate.worker.stacks import module_of, outwards

# Where each connects. The guards hear of psycopg, psycopg2 and MySQLdb.
SERVER_DRIVERS = {"asyncpg.connect_utils": "_connect", "pg8000.core": "CoreConnection.__init__"}
SERVER_DRIVERS |= {"pymysql.connections": "Connection.connect"}

_aiosqlite_connections: "weakref.WeakSet[Any]" = weakref.WeakSet()


def install(drivers: OtherDrivers) -> None:
    def connect(driver: str, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        drivers.server_driver = driver
        return original(*args, **kwargs)

    for module, name in SERVER_DRIVERS.items():
        wrap_in(module, name, functools.partial(connect, module.partition(".")[0]))
    wrap_in("aiosqlite.core", "connect", _remember_the_connection)
    wrap_in("_pytest.assertion.rewrite", "AssertionRewritingHook.exec_module", _finish_pytests_import)


def _finish_pytests_import(exec_module: Any, loader: object, module: ModuleType) -> None:
    """pytest's loader comes before ours, for test files and for any package that brings a plugin."""
    __tracebackhide__ = True
    exec_module(loader, module)
    finish_import(module)


def _remember_the_connection(connect: Any, /, *args: Any, **kwargs: Any) -> Any:
    _aiosqlite_connections.add(connection := connect(*args, **kwargs))
    return connection


def restart_threads() -> None:
    if executors := sys.modules.get("concurrent.futures.thread"):
        executors._threads_queues.clear()  # they are joined after the call, and this thread may be one
    if asgiref := sys.modules.get("asgiref.sync"):  # or it sends queries to the lost main thread
        asgiref.AsyncToSync.executors.current = None
        asgiref.SyncToAsync.single_thread_executor = asgiref.ThreadPoolExecutor(max_workers=1)
    if falcon := getattr(sys.modules.get("falcon.util.sync"), "_active_runner", None):
        falcon._earlier, falcon._runner = falcon._runner, falcon._runner_cls()  # its loop is cut off
    for connection in [each for each in _aiosqlite_connections if each._connection is not None]:
        connection._tx = type(connection._tx)()  # the lost thread was waiting on the old queue
        if serve := getattr(sys.modules["aiosqlite.core"], "_connection_worker_thread", None):
            _thread.start_new_thread(serve, (connection._tx,))
        else:  # before version 0.22, the connection was the thread
            _thread.start_new_thread(connection.run, ())


def _djangos_database() -> Any:
    """The module django.db, if it is in use. factory_boy imports it in any project that has Django."""
    database = sys.modules.get("django.db")
    return database if database and sys.modules["django.conf"].settings.configured else None


def _djangos_wrappers() -> list[Any]:
    return database.connections.all(initialized_only=True) if (database := _djangos_database()) else []


def commit_hooks() -> int:
    """How many wait for a commit. Under TestCase only a trial runs them."""
    return sum(len(wrapper.run_on_commit) for wrapper in _djangos_wrappers())


def leave_djangos_test_case() -> list[object]:
    """Forget the transaction that TestCase rolls back, and return the connections that were in it."""
    inside = [each for each in _djangos_wrappers() if each.vendor == "sqlite" and each.in_atomic_block]
    for wrapper in inside:
        outside = {"in_atomic_block": False, "autocommit": True, "commit_on_exit": True}
        outside |= {name: [] for name in ("atomic_blocks", "savepoint_ids", "run_on_commit")}  # type: ignore[misc]
        # These are private. Savepoints alone would miss atomic(savepoint=False), which sends no SQL.
        marks = [getattr(block, "_from_testcase", False) for block in vars(wrapper).get("atomic_blocks", ())]
        if not (marks and all(marks) and outside.keys() <= vars(wrapper).keys()):
            raise inconclusive(because(Cause.HIDDEN_COMMITS))
        vars(wrapper).update(outside)
    return [wrapper.connection for wrapper in inside]


def own_tables() -> tuple[str, ...]:
    """What Django keeps for itself, and saves apart from a view's work: sessions, logins and the cache."""
    if not _djangos_database() or not (apps := sys.modules["django.apps"].apps).ready:
        return ()
    settings, own = sys.modules["django.conf"].settings, ["django_session"]
    if apps.is_installed("django.contrib.auth"):
        fields = apps.get_model(settings.AUTH_USER_MODEL)._meta.fields
        own += [f"{f.model._meta.db_table}.{f.column}" for f in fields if f.name == "last_login"]
    caches = [cache for cache in settings.CACHES.values() if cache["BACKEND"].endswith(".DatabaseCache")]
    return (*own, *(cache["LOCATION"] for cache in caches))


def running_test(innermost: FrameType | None) -> RunningTest | None:
    """Search from the outermost frame inwards, since pytest also runs unittest's tests."""
    for frame in reversed(list(outwards(innermost))):
        where = module_of(frame), frame.f_code.co_name
        if where == ("_pytest.runner", "call_and_report"):
            item = frame.f_locals["item"]
            name = item.config.cwd_relative_nodeid(item.nodeid)
            return RunningTest(name, ("pytest", "py.test"), tuple(item.config.option.file_or_dir), (name,))
        if where == ("unittest.case", "run"):
            name = frame.f_locals["self"].id()
            runners = "unittest", "manage.py", "django-admin", "django"
            return RunningTest(name, runners, (), ("-k", f"*{name}"))
    return None
