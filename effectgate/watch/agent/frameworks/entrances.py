"""The functions through which tests call an application."""

import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from effectgate.watch.agent.frameworks import libraries, routes, serving
from effectgate.worker.patch.functions import AnyFunction

Arguments = dict[str, Any]  # of one call, by name
KEYWORDS = "**"  # in place of a parameter's name: the arguments themselves describe the request
PLAIN = (type(None), bool, int, float, str, bytes, tuple, list, dict)
MAY_BE_AN_ID = re.compile(r"(?<=/)(?!v\d+/)([^/]*\d[^/]*|[^/]{20,})")


class Entrance(NamedTuple):
    module: str
    name: str
    request: str = ""  # the parameter that holds the HTTP request, if there is one
    # Says how the call ended, without consuming its reply.
    status: Callable[[Any], str] = lambda response: f"HTTP {response.status_code}"
    label: Callable[[Arguments], str] = lambda arguments: ""  # its endpoint, unless a router gives one
    counts: Callable[[Arguments], bool] = lambda arguments: True  # whether this one is a call to check
    # Whether reading the reply may run more of the application's code, as a stream's does.
    is_lazy: Callable[[Any], Any] = lambda r: getattr(r, "streaming", 0) or not getattr(r, "is_rendered", 1)
    readable: Callable[[Any], Any] = lambda reply: reply  # in a trial: completes the reply
    served: Callable[[AnyFunction, Arguments], AnyFunction] = lambda function, arguments: function  # likewise

    def label_of(self, arguments: Arguments) -> str:
        """A name for one call, such as "POST /orders/7"."""
        request: Any = arguments.get(self.request, arguments)
        with suppress(Exception):  # bad arguments are for the real call to report
            if not self.request:
                return self.label(arguments)
            if not isinstance(request, dict):
                return f"{request.method} {request.path if hasattr(request, 'path') else request.url.path}"
            path = request.get("PATH_INFO") or request.get("path", "/").partition("?")[0]
            return f"{request.get('REQUEST_METHOD') or request.get('method', 'GET')} {path}"
        return self.name

    def endpoint_of(self, arguments: Arguments, label: str) -> str:
        """Ask once the call has run. `label` is from before it, since the code may change its request."""
        if self not in ENTRANCES:
            return f"{self.module}:{self.name}"
        if not self.request:
            return routes.reached.get("command", label)
        method, _, path = label.partition(" ")
        with suppress(Exception):
            return self.label(arguments) or f"{method} {routes.reached['route']}"
        return f"{method} {MAY_BE_AN_ID.sub('<id>', path)}"  # a middleware answered, before any route

    def change_the_method(self, arguments: Arguments, method: str) -> None:
        if isinstance(request := arguments.get(self.request, arguments), dict):
            request["REQUEST_METHOD" if "REQUEST_METHOD" in request else "method"] = method
        else:
            request.method = method
        serving.keep_djangos_form()


def for_function(spelled: str) -> Entrance:
    """The entrance that --function names."""

    def kind_of(reply: object) -> str:
        is_plain = reply is None or type(reply) is bool
        return f"the reply {reply}" if is_plain else f"a reply of type {type(reply).__name__}"

    module, _, name = spelled.partition(":")
    return Entrance(module, name, "", kind_of, lambda _: name, is_lazy=lambda reply: type(reply) not in PLAIN)


def _first_word(arguments: Arguments) -> str:
    """The first bare word, which is often a subcommand."""
    given: Any = arguments.get("args")
    words = given.split() if type(given) is str else given if type(given) in (list, tuple) else ()
    bare = (word for word in words if type(word) is str and word.replace("-", "_").isidentifier())
    return next((word for word in bare if not word.startswith("-")), "command")


def _management_command(arguments: Arguments) -> str:
    command = arguments.get("command_name")
    return command if type(command) is str else type(command).__module__.rpartition(".")[2]


def _is_not_djangos_own(arguments: Arguments) -> bool:
    """A test runner calls `migrate`, `flush` and `loaddata` for itself."""
    management = sys.modules["django.core.management"]
    return _management_command(arguments) not in management.find_commands(management.__path__[0])


def _is_of_a_test(_: Arguments) -> bool:
    """A live server calls these too. Its request comes through a socket, which a trial does not have."""
    return libraries.running_test(sys._getframe()) is not None


def _view(arguments: Arguments) -> str:
    """django-ninja's client finds a route. A request factory does not, so the view's name stands for one."""
    view, request = arguments["self"], arguments["request"]
    if request.resolver_match:
        return f"{request.method} /{request.resolver_match.route}"
    action = getattr(view, "action_map", {}).get(request.method.lower())  # of a viewset
    return ".".join(filter(None, [f"{request.method} {type(view).__name__}", action]))


def _unrendered(response: Any) -> Any:
    """A request factory's request may lack what a template needs. REST framework's `data` is rendered."""
    if hasattr(response, "context_data") and not hasattr(response, "data"):
        response.content = ""
    return response


def _once_read(response: Any) -> Any:
    response.read()
    return response


async def _once_awaited(response: Any) -> Any:
    await response.aread()
    return response


_command = partial(Entrance, status=lambda result: f"exit code {result.exit_code}", label=_first_word)
_asgi = partial(Entrance, request="request", readable=_once_awaited, served=serving.over_asgi)
_view_alone = partial(Entrance, request="request", label=_view, served=serving.with_atomic_requests)
_call_command = for_function("django.core.management:call_command")
# This is a level below `Client.open`, which would follow redirects.
_werkzeugs = Entrance("werkzeug.test", "Client.run_wsgi_app", "environ", lambda reply: f"HTTP {reply[1][:3]}")
_werkzeugs = _werkzeugs._replace(readable=lambda reply: sys.modules["werkzeug.wrappers"].Response(*reply))
ENTRANCES = (
    Entrance("django.test.client", "Client.request", KEYWORDS),
    Entrance("django.test.client", "AsyncClient.request", KEYWORDS),
    Entrance("django.core.handlers.base", "BaseHandler.get_response", "request", counts=_is_of_a_test),
    _view_alone("django.views.generic.base", "View.dispatch", counts=_is_of_a_test, readable=_unrendered),
    _view_alone("rest_framework.views", "APIView.dispatch", counts=_is_of_a_test),
    _view_alone("ninja.testing.client", "TestClient._call", readable=lambda reply: reply._response),
    _view_alone("ninja.testing.client", "TestAsyncClient._call", readable=lambda reply: reply._response),
    _call_command._replace(label=_management_command, counts=_is_not_djangos_own),
    _werkzeugs._replace(is_lazy=lambda reply: "Content-Length" not in reply[2]),
    Entrance("webtest.app", "TestApp.do_request", "req", served=serving.with_any_status),
    Entrance("falcon.testing.client", "simulate_request", KEYWORDS),
    Entrance("falcon.testing.client", "_simulate_request_asgi", KEYWORDS),
    _asgi("starlette.testclient", "_TestClientTransport.handle_request", readable=_once_read),
    _asgi("httpx", "ASGITransport.handle_async_request"),
    _asgi("httpx2", "ASGITransport.handle_async_request"),
    _command("click.testing", "CliRunner.invoke"),
    _command("typer.testing", "CliRunner.invoke"),
)
