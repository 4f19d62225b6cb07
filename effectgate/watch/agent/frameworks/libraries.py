"""All that is particular to a web framework, a driver or a test runner. None of them is imported here."""

import _thread
import sys
import weakref
from collections.abc import Callable, Iterator
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from effectgate.model.errors import Cause, because, inconclusive
from effectgate.watch.protocol import RunningTest
from effectgate.worker.patch.imports import finish_import, wrap_in
from effectgate.worker.stacks import module_of


class Entrance(NamedTuple):
    """A function through which tests call the application."""

    module: str
    name: str
    label: Callable[..., str]  # names the call, given its arguments
    status: Callable[[Any], str]  # says how the call ended, without consuming its reply
    readable: Callable[[Any], Any] = lambda reply: reply  # in a trial: completes the reply
    ready: Callable[..., object] = lambda *args, **kwargs: None  # in a trial: runs before the call


def _request(environ: dict[str, Any]) -> str:
    return f"{environ.get('REQUEST_METHOD', 'GET')} {environ.get('PATH_INFO', '/')}"


def _django_request(_: object, /, **request: Any) -> str:
    return _request({"REQUEST_METHOD": request.get("method"), "PATH_INFO": request.get("path")} | request)


def _command(_: object, __: object = None, /, args: Any = None, *rest: object, **options: object) -> str:
    """The first bare word, which is often a subcommand."""
    words = args.split() if type(args) is str else args if type(args) in (list, tuple) else ()
    bare = (word for word in words if type(word) is str and word.replace("-", "_").isidentifier())
    return next((word for word in bare if not word.startswith("-")), "command")


def _without_the_portal(transport: Any, _: object) -> None:
    """The lifespan's event loop ran on a thread. With no portal, the request starts a loop of its own."""
    transport.portal_factory.__self__.portal = None


def _once_read(response: Any) -> Any:
    response.read()
    return response


async def _once_awaited(response: Any) -> Any:
    await response.aread()
    return response


def _httpx_request(_: object, request: Any) -> str:
    return f"{request.method} {request.url.path}"


def _exit_code(result: Any) -> str:
    return f"exit code {result.exit_code}"


def _http(response: Any) -> str:
    return f"HTTP {response.status_code}"


ENTRANCES = (
    Entrance("django.test.client", "Client.request", _django_request, _http),
    Entrance("django.test.client", "AsyncClient.request", _django_request, _http),
    Entrance(
        "werkzeug.test",
        "Client.run_wsgi_app",  # not `open`, which follows redirects
        lambda _, environ, *rest, **options: _request(environ),
        lambda reply: f"HTTP {reply[1][:3]}",
        lambda reply: sys.modules["werkzeug.wrappers"].Response(*reply),
    ),
    Entrance(
        "starlette.testclient",
        "_TestClientTransport.handle_request",
        _httpx_request,
        _http,
        _once_read,
        _without_the_portal,
    ),
    Entrance("httpx", "ASGITransport.handle_async_request", _httpx_request, _http, _once_awaited),
    Entrance("httpx2", "ASGITransport.handle_async_request", _httpx_request, _http, _once_awaited),
    Entrance("click.testing", "CliRunner.invoke", _command, _exit_code),
    Entrance("typer.testing", "CliRunner.invoke", _command, _exit_code),
)

_aiosqlite_connections: "weakref.WeakSet[Any]" = weakref.WeakSet()


def install() -> None:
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


def leave_djangos_test_case() -> list[object]:
    """Forget the transaction that TestCase rolls back, and return the connections that were in it."""
    database = _djangos_database()
    wrappers = database.connections.all(initialized_only=True) if database else ()
    inside = [wrapper for wrapper in wrappers if wrapper.vendor == "sqlite" and wrapper.in_atomic_block]
    for wrapper in inside:
        outside = {"in_atomic_block": False, "autocommit": True, "commit_on_exit": True}
        outside |= {name: [] for name in ("atomic_blocks", "savepoint_ids", "run_on_commit")}  # type: ignore[misc]
        # These are private. Savepoints alone would miss atomic(savepoint=False), which sends no SQL.
        marks = [getattr(block, "_from_testcase", False) for block in vars(wrapper).get("atomic_blocks", ())]
        if not (marks and all(marks) and outside.keys() <= vars(wrapper).keys()):
            raise inconclusive(because(Cause.HIDDEN_COMMITS))
        vars(wrapper).update(outside)
    return [wrapper.connection for wrapper in inside]


def listen_for_messages() -> list[str]:
    """A list that will get the flashed messages. They tell a redirect after an error from a success."""
    messages: list[str] = []

    def flash(send: Any, /, *args: Any, **options: Any) -> Any:
        messages.append(str(options["message"]))
        return send(*args, **options)

    def add(original: Any, storage: object, /, level: Any, message: Any, *args: Any, **options: Any) -> Any:
        messages.append(str(message))
        return original(storage, level, message, *args, **options)

    # Flask's signal can't be connected to without blinker, and Django may load its module in the call.
    wrap_in("flask.signals", "message_flashed.send", flash)
    wrap_in("django.contrib.messages.storage.base", "BaseStorage.add", add)
    return messages


def own_tables() -> tuple[str, ...]:
    """The tables to ignore. Django saves the session after the view, in a transaction of its own."""
    return ("django_session",) if _djangos_database() else ()


def running_test(frames: Iterator[FrameType]) -> RunningTest | None:
    """Search from the outermost frame inwards, since pytest also runs unittest's tests."""
    for frame in reversed(list(frames)):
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
