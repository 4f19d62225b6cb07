"""The process that runs the user's code. It imports it once, and forks for each call.

Orders arrive as pickles on one pipe, and messages go back on another. No file is written, since
the disk fault would hit it too.
"""

import errno
import gc
import os
import pickle
import random
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any, BinaryIO, NoReturn

from effectgate.model import faults, program, state
from effectgate.model.errors import CannotRun, no_room, own_fault
from effectgate.model.outcome import Ending, Outcome, Raised, Reading, Remarks
from effectgate.redact.search import secrets_in
from effectgate.worker import loader, output, places, protocol, replies, stacks
from effectgate.worker.call import Background, Caller
from effectgate.worker.faults import injections, sleeps
from effectgate.worker.faults.hooks import Hooks, Pauses, Turns
from effectgate.worker.guards import audit, c_openers, kernel, windows
from effectgate.worker.patch import functions, no_warnings, outside_calls, shadowing
from effectgate.worker.protocol import Call, Go, Leave, Message, Waiting
from effectgate.worker.setup import Setups, observer
from effectgate.worker.sql import connections, drivers
from effectgate.worker.sql.recorder import Recorder

if sys.platform == "linux":
    from effectgate.worker.faults import trunk

MAX_ERROR_LENGTH = 1000


class Worker:
    def __init__(self, orders: BinaryIO, messages: BinaryIO, line: int | None) -> None:
        """`line` is a socket to the supervisor of its system calls, on a Linux that can have one."""
        self.orders, self.messages, self.sending = orders, messages, threading.RLock()
        settings: protocol.WorkerSettings = pickle.load(orders)
        self.program, folder, temporary, self.forks, is_supervised = settings
        self.path = os.path.join(folder, self.program.database)
        self.loaded: loader.Loaded | None = None
        self.random_state: Any = None
        self.environment: dict[str, str] = {}  # as it was last searched for secrets

        self.places = places.Places(self.program.folders)
        self.loader, self.caller = loader.Loader(self.places), Caller(self.places)
        os.environ.update(dict.fromkeys(("TMPDIR", "TEMP", "TMP", "SQLITE_TMPDIR"), temporary))
        if "tempfile" in sys.modules:
            vars(sys.modules["tempfile"])["tempdir"] = None
        drivers.SQLITE3.keep_temporary_files_in(temporary)  # once, and not in each fork
        self.guard = audit.Guard(folder, temporary, self.program.allow, self.refuse)
        self.recorder = self.settle_in(folder)
        self.setups = Setups(self.program, self.path, self.loader, self.caller, self.recorder)
        stacks.install()
        self.outside = outside_calls.Outside(self.program.outside, self.recorder, self.loader)
        self.outside.install()
        self.unguarded = kernel.confine(self.guard, line if is_supervised else None, self.say_where)
        if self.unguarded:
            self.send(Remarks.of(notes=[self.unguarded]))
        audit.listen(self.guard.check)

    def settle_in(self, folder: str) -> Recorder:
        """Make this new process ready for the user's import."""
        os.chdir(folder)
        os.environ["EFFECTGATE_DATABASE"] = self.path
        sys.argv = [self.program.function.source]
        if "subprocess" in self.program.allow:
            windows.end_children_with_this_process()
        recorder = Recorder(self.guard, self.places.current, self.end_with)
        recorder.looks_for_interrupts = self.program.interrupts
        connections.install(connections.opener_for(recorder))
        c_openers.install(recorder)
        sleeps.install()
        self.loader.taken = shadowing.shadowed()
        shadowing.set_aside(self.loader.taken, loader.is_a_library_importing)
        return recorder

    def serve(self) -> None:
        while True:
            order = pickle.load(self.orders)
            if isinstance(order, protocol.Import):
                can_fork = self.import_for_forking()
                self.tell_of_secrets()  # once, and not in each fork
                self.send(Waiting(can_fork=can_fork, has_opened_a_database=bool(self.recorder.databases)))
            elif isinstance(order, program.Script):  # plain SQL leaves nothing behind in this process
                self.setups.run_script(order)
                self.send(Waiting())
            else:
                self.in_own_process(self.call if isinstance(order, Call) else self.set_up, order)

    def send(self, message: Message | Remarks) -> None:
        with self.sending:
            self.messages.write(pickle.dumps(message))
            self.messages.flush()

    def tell_of_secrets(self) -> None:
        """Report new secrets in the environment. The code may have loaded a .env file, say."""
        if (environment := dict(os.environ)) != self.environment:
            new, self.environment = environment.items() - self.environment.items(), environment
            self.send(Remarks.of(secrets=secrets_in(dict(new))))

    def wait(self, statements_run: int) -> int:
        order = self.ask(Waiting(statements_run))
        return order.statements if isinstance(order, Go) else 0

    def ask(self, message: Message) -> protocol.Answer:
        with self.sending:
            self.send(message)
            order: protocol.Answer | Leave = pickle.load(self.orders)
        return self.die() if isinstance(order, Leave) else order

    def say_where(self) -> NoReturn:
        self.end_with(protocol.DeniedAt(self.places.current()))

    def end_with(self, message: Message) -> NoReturn:
        try:
            self.tell_of_secrets()
            self.send(message)
        finally:
            os._exit(2)

    def refuse(self, action: str, remedy: str) -> NoReturn:
        self.end_with(audit.stopped(self.places.current(), action, remedy))

    def in_own_process(self, work: Callable[[Any], None], order: object) -> None:
        if self.forks:
            gc.freeze()  # or each collection in the child would copy every page
            self.guard.worker_is_forking = True
            child = no_warnings.fork()
            self.guard.worker_is_forking = False
            if child:
                self.send(protocol.Exited(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])))
                return
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self.detach)
        work(order)
        os._exit(0)

    def detach(self) -> None:
        """A process that the user's code forks is no part of the trial."""
        self.recorder.recording, self.recorder.hooks = False, Hooks()
        output.silence(self.orders.fileno(), self.messages.fileno())

    def import_for_forking(self) -> bool:
        """Import, and say whether a fork is now as good as a new process."""
        untouched = random.getstate()
        self.loaded = self.loader.load_all(self.program)
        self.places.enter(self.loaded.function)  # once, so that each fork already knows its file
        if random.getstate() != untouched:  # a fork would forget the code's own seed
            self.random_state = random.getstate()
        if self.recorder.has_connection():
            gc.collect()  # a dropped connection may just not be collected yet
        return self.forks and not self.recorder.has_connection() and threading.active_count() == 1

    def set_up(self, setup: program.Function) -> None:
        self.setups.run_function(setup)
        self.send(Outcome(Ending.RETURNED))

    def call(self, call: Call) -> None:
        loaded = self.loaded or self.loader.load_all(self.program)
        if self.random_state and not call.unseeded:
            random.setstate(self.random_state)
        if call.is_explained:
            os.write(2, output.NEW_CALL)
        hooks: Hooks = Pauses(call.pause, call.stops, self.wait)
        if call.forks_at:
            hooks = trunk.Trunk(call.forks_at, self.recorder, self.ask, self.injection)
        first = self.setups.first_arguments(loaded)
        self.outside.require()
        is_the_first = call.is_explained or call.explores  # a later trial would find the same secrets
        if is_the_first:  # now too, since a call that times out says no more
            self.tell_of_secrets()
        if call.fault:
            hooks = self.injection(call.fault)
        if call.waits:
            length = self.wait(0)
            if call.takes_turns:
                hooks = Turns(length, self.wait)
        observe = None
        if call.observed_tables is not None and first and connections.is_traced(first[0]):
            observe = observer(first[0], tuple(call.observed_tables))

        received, raised, traceback = None, None, ""
        background = Background(self.recorder, call.lingers, timers_only=call.explores)
        self.places.keeps_stacks = call.is_explained
        if not call.is_explained:
            output.stop()
        self.recorder.start(hooks)
        try:
            received = self.caller.call(loaded.function, first, call.arguments, background)
        except BaseException as error:
            raised = self.describe(error, loaded.function)
            if isinstance(error, SystemExit) and error.code in (None, 0):
                received = replies.receive(SystemExit(0))  # the old one keeps the call's connections alive
            elif call.is_explained:
                traceback = output.traceback_of(error)
        background.end_threads()
        hooks = self.recorder.stop()  # first, since even repr() of a reply can run statements

        observation = observe() if observe else None
        ended = Ending.RETURNED if received else Ending.RAISED
        reply = replies.encode(received.reply) if received and not raised else None
        raised = raised or (received.raised if received else None)
        read = received.read(loaded.success) if received else Reading()
        del received
        left_open = self.recorder.lasting_transactions()
        opened_by = left_open[0].frozen() if left_open and left_open[0] else None
        outcome = self.outcome(ended, hooks)._replace(reply=reply, raised=raised, reading=read)
        outcome = outcome._replace(traceback=traceback, observation=observation)
        drew = self.random_state not in (None, random.getstate())
        outcome = outcome._replace(left_open=bool(left_open), opened_by=opened_by, drew_from_a_seed=drew)
        dropped, driver = self.recorder.has_dropped_a_transaction(), self.recorder.other_drivers.driver
        outcome = outcome._replace(dropped_a_transaction=dropped, other_driver=driver)
        running, late = tuple(background.names), background.log.frozen()
        if is_the_first:
            self.tell_of_secrets()
        self.send(outcome._replace(still_running=running, late_statements=late))

    def injection(self, fault: faults.Fault) -> Hooks:
        functions.wrap_in("logging", "Formatter.formatException", output.without_a_faults_traceback)
        return injections.INJECTIONS[fault.kind.name](fault, self.recorder.databases, self.die)

    def describe(self, error: BaseException, function: Callable[..., Any]) -> Raised:
        text = state.shortened(replies.safely(str, error), MAX_ERROR_LENGTH)
        if stacks.is_from_the_system(error, errno.ENOSPC):
            raise no_room(self.loader.explain(error))
        if self.unguarded == kernel.LANDLOCK_ALONE and stacks.is_from_the_system(error, errno.EACCES):
            action = f"do what Landlock forbids: {text}"
            raise audit.stopped(self.places.of(error), action, audit.remedy_for("files"))
        # Python's own error for wrong arguments is the suite's mistake. It must not satisfy "raises".
        name = getattr(function, "__qualname__", "")
        if type(error) is TypeError and text.startswith(f"{name}() ") and " argument" in text:
            first = f'or "receives", which is "{self.program.receives}"'
            if self.program.receives == "prepared":
                first = 'or add "receives" if the first argument is not the result of "before"'
            raise CannotRun(f'{self.program.function.label}: {text}; correct the case\'s "request", {first}')
        classes = type(error).__mro__[:-1]
        names = [n for c in classes for n in (c.__name__, c.__qualname__, f"{c.__module__}.{c.__qualname__}")]
        return Raised(tuple(names), text, self.places.of(error))

    def outcome(self, ended: Ending, hooks: Hooks) -> Outcome:
        log = self.recorder.log
        outcome = Outcome(ended, statements=log.frozen(), statement_count=log.count, fault_fired=hooks.fired)
        return outcome._replace(inner_rows=log.inner_rows, file_changes=dict(log.file_changes))

    def die(self) -> NoReturn:
        with self.sending:
            self.send(self.outcome(Ending.KILLED, self.recorder.hooks))
            os.kill(os.getpid(), signal.SIGTERM if sys.platform == "win32" else signal.SIGKILL)
            os._exit(2)


def main() -> NoReturn:
    orders, messages = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    serve(messages, lambda: Worker(orders, messages, int(sys.argv[1]) if sys.argv[1:] else None))


def serve(messages: BinaryIO, new_worker: Callable[[], Worker]) -> NoReturn:
    """Serve until the main process hangs up."""
    try:
        messages.write(b"\n" + protocol.BEGINNING)
        try:
            output.install()
            worker = new_worker()
        except Exception as error:
            messages.write(pickle.dumps(own_fault(error)))
            messages.flush()
            raise
        try:
            worker.serve()
        except CannotRun as error:
            worker.end_with(error)
        except Exception as error:
            worker.end_with(own_fault(error))
    finally:
        os._exit(2)
