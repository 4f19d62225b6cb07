"""A worker that has the tests' code, fixtures and mocks, and makes their call on private databases."""

import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from effectgate.model.errors import Cause, because, inconclusive
from effectgate.model.outcome import CallSummary, Ending, Outcome, Raised, Remarks, is_exit
from effectgate.model.statement import Place
from effectgate.redact.names import is_secret
from effectgate.redact.search import secrets_in
from effectgate.watch.agent import descriptors, real_connections, redirect, threads
from effectgate.watch.agent.frameworks import entrances, libraries, serving
from effectgate.worker import loader, main, protocol, replies, stacks
from effectgate.worker.call import needs_a_loop
from effectgate.worker.faults.hooks import Hooks
from effectgate.worker.patch.functions import AnyFunction, is_async
from effectgate.worker.sql.recorder import Recorder

SECRETS_DEPTH = 3  # objects within objects, as far as a field of httpx's multipart body
NOT_OF_THE_REQUEST = dict.fromkeys(["self", "cli", "app"])  # the test client, and the application


class PausedCall(NamedTuple):  # a call that is about to be made
    recorder: real_connections.RealRecorder
    entrance: entrances.Entrance
    function: AnyFunction
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    label: str = ""
    own_modules: Sequence[str] = ()
    random_state: Any = None  # a fork would forget the tests' seed

    @property
    def arguments(self) -> entrances.Arguments:
        code = self.function.__code__
        return dict(zip(code.co_varnames[: code.co_argcount], self.args)) | self.kwargs

    def as_served(self, method: str) -> "PausedCall":
        """In a trial: a request as a server would make it, with another HTTP method if one is given."""
        arguments, count = self.arguments, len(self.arguments) - len(self.kwargs)
        if method:
            self.entrance.change_the_method(arguments, method)
        function = self.entrance.served(self.function, arguments)
        named = [arguments.pop(name) for name in list(arguments)[:count]]
        return self._replace(function=function, args=(*named, *self.args[count:]), kwargs=arguments)

    @property
    def endpoint(self) -> str:
        return self.entrance.endpoint_of(self.arguments, self.label)


class ForkedWorker(main.Worker):
    def __init__(self, paused: PausedCall, shared: Sequence[int], *pipes: Any) -> None:
        self.paused, self.shared, self.ending = paused, shared, ""
        self.caught: Raised | None = None
        super().__init__(*pipes)
        self.random_state = paused.random_state

    def settle_in(self, folder: str) -> Recorder:
        self.places.max_lines = None  # findings are told apart by their whole stack
        for name in self.paused.own_modules:
            if top := sys.modules.get(name.partition(".")[0]):
                self.places.add_own(getattr(top, "__path__", None) or [top.__file__ or ""])
        self.paused.recorder.start_over(self.guard, self.places.current, self.end_with)
        return self.paused.recorder

    def import_for_forking(self) -> bool:
        return True

    def in_own_process(self, work: Callable[[Any], None], order: Any) -> None:
        self.forks = not order.explores  # most calls get no second trial, and a large process forks slowly
        super().in_own_process(work, order)

    def call(self, call: protocol.Call) -> None:
        paused = self.paused
        if driver := paused.recorder.other_drivers.driver:
            raise inconclusive(because(Cause.OTHER_DRIVER, driver))
        if call.explores:
            named = paused.arguments | (NOT_OF_THE_REQUEST if paused.entrance in entrances.ENTRANCES else {})
            unnamed = list(paused.args[paused.function.__code__.co_argcount :])
            self.send(Remarks.of(secrets=secrets_in([named, unnamed], objects=SECRETS_DEPTH)))
            paused.recorder.where, stacks.numbers = self._place_in_a_first_run, itertools.count(1)
        descriptors.replace(self.shared, self.guard.temporary)
        redirector = redirect.Redirector(paused.recorder, call.explores)
        redirector.move_all(set_free=libraries.leave_djangos_test_case())
        libraries.restart_threads()
        if call.is_a_repeat:
            redirector.show_new_files()
        serving.listen(self._note_error)
        threads.notice_handovers(lambda: self.end_with(inconclusive(because(Cause.LOST_THREAD))))
        served = paused.as_served(call.method) if paused.entrance.request else paused
        self.loaded = loader.Loaded(self._the_call(served))
        super().call(call)

    def _place_in_a_first_run(self) -> Place:
        """Look for secrets too. A part of a URL or a command's argument has no name until a view gets it."""
        for frame in stacks.outwards(sys._getframe()):
            code = frame.f_code
            for name in filter(is_secret, code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]):
                if secrets := secrets_in({name: frame.f_locals.get(name)}):
                    self.send(Remarks.of(secrets=secrets))
        return self.places.current()

    def _note_error(self, error: BaseException | None) -> None:
        """Describe it at once, since keeping it would keep its frames' connections alive."""
        if isinstance(error, Exception) and not self.caught:
            self.caught = self.describe(error, self.paused.function)

    def _the_call(self, served: PausedCall) -> Callable[[], Any]:
        _, entrance, function, args, kwargs, *_ = served

        def read(reply: Any) -> Any:
            if needs_a_loop(reply):
                return reply
            received = replies.receive(reply)
            if not received.summary:
                return received
            if is_exit(received.summary):
                self._note_error(getattr(reply, "exception", None))
            summary = received.summary | serving.heard  # the response itself holds half the application
            return replies.Received(summary, summary, self.caught)

        def readable(reply: Any) -> Any:
            self.ending = entrance.status(reply)
            return entrance.readable(reply)

        async def awaited() -> Any:
            reply = readable(await function(*args, **kwargs))
            return read(await reply if hasattr(type(reply), "__await__") else reply)

        def called() -> Any:
            return awaited() if is_async(function) else read(readable(function(*args, **kwargs)))

        vars(called)["__wrapped__"] = self.paused.function
        return called

    def outcome(self, ended: Ending, hooks: Hooks) -> Outcome:
        recorder = self.paused.recorder
        summary = CallSummary(self.ending, frozenset(recorder.tables or ()), self.paused.endpoint)
        is_unfinished = any(tracer.pending and tracer.is_left_open() for tracer in recorder.tracers)
        summary = summary._replace(is_unfinished=is_unfinished, used_a_socket=descriptors.was_a_socket_used())
        # A handler that writes to a second table has flushed the application's work, and committed it early.
        if len(logs := recorder.writes_by_logging[True]) == 1 and logs - recorder.writes_by_logging[False]:
            summary = summary._replace(log=min(logs))
            self.send(Remarks.of([f"{summary.log} was left out, where only a logging handler wrote to it"]))
        return super().outcome(ended, hooks)._replace(summary=summary)
