"""In a trial, give the reply that a server would send, and hear what that reply does not show by itself."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from effectgate.worker.patch.functions import AnyFunction, is_async, wrap_in

DJANGOS_ERROR_LEVEL = 40

heard: dict[str, list[str]] = {}  # flashed messages and form errors, by their key in the reply's reading
note_error: Callable[[Any], None]  # gets an exception that the server has caught


def listen(on_error: Callable[[Any], None]) -> None:
    global note_error
    note_error = on_error
    # Flask's signal can't be connected to without blinker, and Django may load its module in the call.
    wrap_in("flask.signals", "message_flashed.send", _flash)
    wrap_in("django.contrib.messages.storage.base", "BaseStorage.add", _add_a_message)
    wrap_in("django.forms.forms", "BaseForm.add_error", _add_an_error)
    wrap_in("wtforms.form", "BaseForm.validate", _validate)
    wrap_in("flask.app", "Flask.handle_exception", _answer_with_500)
    # Django has made its 500 already, and its client raises only what it has stored.
    wrap_in("django.test.client", "ClientMixin.store_exc_info", _note_the_error_in_hand)
    # A session that can't be saved gives a 400, which is no rejection of the view's own.
    wrap_in("django.contrib.sessions.exceptions", "SessionInterrupted.__init__", _note_the_error_in_hand)


def _note_the_error_in_hand(*_: object, **__: object) -> None:
    note_error(sys.exc_info()[1])


def _hear_a_message(message: object, is_an_error: bool) -> None:
    for key in ["messages", *["error_messages"] * is_an_error]:
        heard.setdefault(key, []).append(str(message))


def _flash(send: Any, /, *args: Any, **options: Any) -> Any:
    _hear_a_message(options["message"], bool({"error", "danger"} & set(str(options["category"]).split("-"))))
    return send(*args, **options)


def _add_a_message(add: Any, storage: object, /, level: Any, message: Any, *args: Any, **options: Any) -> Any:
    _hear_a_message(message, int(level) >= DJANGOS_ERROR_LEVEL)
    return add(storage, level, message, *args, **options)


def _add_an_error(add_error: Any, form: object, /, field: object, *args: Any, **options: Any) -> Any:
    heard.setdefault("form_errors", []).append(str(field or type(form).__name__))
    return add_error(form, field, *args, **options)


def _validate(validate: Any, form: Any, /, *args: Any, **options: Any) -> Any:
    if not (is_valid := validate(form, *args, **options)):
        heard.setdefault("form_errors", []).extend(map(str, form.errors))
    return is_valid


def _answer_with_500(handle_exception: Any, app: Any, *args: Any) -> Any:
    """Under TESTING, Flask would raise the error again, and skip `after_request`."""
    app.config["PROPAGATE_EXCEPTIONS"] = False
    note_error(args[-1])
    return handle_exception(app, *args)


def over_asgi(function: AnyFunction, arguments: dict[str, Any]) -> AnyFunction:
    """The application may raise after it has sent a 201, and the client would show only the exception."""

    async def noting_its_error(*args: Any) -> None:
        try:
            await app(*args)
        except Exception as error:
            note_error(error)
            raise

    transport = arguments["self"]
    app, transport.app = transport.app, noting_its_error
    transport.raise_server_exceptions = transport.raise_app_exceptions = False
    if hasattr(transport, "portal_factory"):
        # The lifespan's event loop ran on a thread. With no portal, the request starts a loop of its own.
        transport.portal_factory.__self__.portal = None
    return function


def with_any_status(do_request: AnyFunction, arguments: dict[str, Any]) -> AnyFunction:
    arguments["expect_errors"] = True
    return do_request


def with_atomic_requests(function: AnyFunction, arguments: dict[str, Any]) -> AnyFunction:
    """A view that a test calls directly lacks the transaction that Django's handler would put around it."""
    view = arguments.get("func") or arguments["self"].dispatch  # it may be marked as non-atomic
    marked = functools.wraps(view)(lambda *args, **kwargs: function(*args, **kwargs))
    handler = sys.modules["django.core.handlers.base"].BaseHandler()
    return function if is_async(function) else handler.make_view_atomic(marked)


def keep_djangos_form() -> None:
    """Give a request with another method its form all the same.

    A view that ignores the method then does just what it did, so its work is not taken for bookkeeping.
    The form is falsy, since `if request.POST` is a common way to ask for the method.
    """

    def load(original: Any, request: Any) -> None:
        method, request.method = request.method, "POST"
        original(request)
        request.method = method
        request._post.__class__ = type("QueryDict", (type(request._post),), {"__bool__": lambda _: False})

    wrap_in("django.http.request", "HttpRequest._load_post_and_files", load)
