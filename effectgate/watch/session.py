"""Run the user's tests, and make a case of each call that they make."""

import os
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from socket import socket

from effectgate.gates.pipeline import Interrupted
from effectgate.model import finding, outcome
from effectgate.model.case import Case, Expected, Origin
from effectgate.model.errors import WATCH_NEEDS, CannotRun, Cause, because
from effectgate.runner import cleanup
from effectgate.watch import protocol
from effectgate.watch.calls import WatchedCall, after_the_real_call, doubt_about
from effectgate.watch.command import ForkServer, WatchedCommand
from effectgate.watch.one_call import CallChecker
from effectgate.watch.protocol import AgentMessage, CallBegins, RunningTest
from effectgate.watch.summary import report_on

UNSEEN = (
    "no Python was seen to use a database; the tests' Python must be 3.11 or later, and get "
    "PYTHONPATH and EFFECTGATE_WATCH (under tox, list both in pass_env) and no -I, -E or -S"
)
Words = Sequence[str]


def check_tests(words: Words, functions: Words, again: Words, checker: CallChecker) -> finding.Report:
    """`words` are the test command. `again` are the words that start this run again, up to that command."""
    command = WatchedCommand(words, functions, checker.workspace)
    session = Session(command, again, checker)
    try:
        for message, channel in command.messages():
            session.hear(message, channel)
    except KeyboardInterrupt:
        session.calls = [call for call in session.calls if call.tried or call.real]
        command.stop()  # first, so that the report comes after the tests' last words
        raise Interrupted(session.report(["interrupted; later calls were not swept"], None)) from None
    too_old = command.mark("too-old")
    if too_old and not session.calls:
        raise CannotRun(f"{WATCH_NEEDS}, and the command runs an older one: {too_old}")
    for caller in list(session.running):
        session.hear_of_the_end(caller, outcome.CallSummary("the end of its process", frozenset("?")))
    errors = [f"--function {name}: {problem}" for name, problem in session.hooked.items() if problem]
    if failure := command.mark("failure"):
        errors.insert(0, f"a fault in effectgate itself: {failure}")
    if status := command.process.returncode:
        errors.append(f"the command failed with status {status}; tests that did not run were not watched")
    notes = [f"{too_old} was not watched, since it is older than Python 3.11"] if too_old else []
    return session.report([*session.notes(), *notes], next(iter(errors), None))


class Session:
    """All that the watched processes have said so far."""

    def __init__(self, command: WatchedCommand, again: Sequence[str], checker: CallChecker) -> None:
        self.command, self.again, self.checker = command, again, checker
        self.users_ignore = checker.policy.ignore  # a framework's own tables are added later
        self.calls: list[WatchedCall] = []
        self.running: dict[int, tuple[int, CallBegins]] = {}  # by process: its call, with that call's index
        self.swept: dict[Hashable, frozenset[Hashable]] = {}
        self.unswept: set[str] = set()
        self.names = Counter[str]()
        self.writers: set[str] = set()
        self.hooked: dict[str, str | None] = {}

    def hear(self, message: AgentMessage, channel: socket) -> None:
        match message:
            case CallBegins(caller, test, label):
                policy = self.checker.policy
                ignore = list(dict.fromkeys([*policy.ignore, *message.ignore]))
                self.checker = self.checker._replace(policy=policy._replace(ignore=ignore))
                self.running[caller] = len(self.calls), message
                self.calls.append(_untried(self._case(test, label), "its process has ended"))
            case protocol.Woken(caller, server):
                self._check(caller, ForkServer(server, channel, self.checker.workspace.timeout))
            case protocol.CallEnded(caller, summary, failure):
                if caller not in self.running:  # it failed before it could say that it began
                    self.hear(CallBegins(caller, RunningTest("a test"), "call"), channel)
                self.hear_of_the_end(caller, summary, failure)
            case protocol.Unswept(test, label):
                if label not in self.unswept and (doubt := doubt_about(message, self.checker.policy.ignore)):
                    self.unswept.add(label)
                    # It counts as a call of its own, since nothing shows which call has caused it.
                    self.calls.append(WatchedCall(self._case(test, label)).with_doubt(doubt))
            case protocol.Writer(function):
                self.writers.add(function)
            case protocol.Hooked(function, problem):
                self.hooked[function] = problem

    def _case(self, test: RunningTest, label: str) -> Case:
        self.names[name := f"{test.name} {label}"] += 1
        origin = Origin(label, test.name, [*self.again, "--", *narrowed(self.command.words, test)], label)
        return Case(name if self.names[name] == 1 else f"{name} #{self.names[name]}", Expected.EITHER, origin)

    def _check(self, caller: int, server: ForkServer) -> None:
        index, begun = self.running[caller]
        try:
            call = self.checker.check(self.calls[index].case, begun, server.launch, self.swept)
        except KeyboardInterrupt:
            self.command.interrupt()  # now, since in the real call a callback of SQLite's could swallow it
            raise
        finally:
            self.checker.workspace.progress(None)
            server.dismiss()
        self.calls[index] = call
        if call.result and call.pattern is not None:
            self.swept[call.pattern] = self.swept.get(call.pattern, frozenset()) | call.routes

    def hear_of_the_end(self, caller: int, real: outcome.CallSummary, failure: str = "") -> None:
        index, begun = self.running.pop(caller)
        cleanup.remove_patiently(begun.start)
        before = _untried(self.calls[index].case, failure) if failure else self.calls[index]
        self.calls[index] = after = after_the_real_call(before, real, self.checker.policy.ignore)
        if before.result and after.pattern is None:  # its sweep does not count, so a like call gets one
            self.swept.pop(before.pattern, None)
        if after.is_part_of_its_caller:
            self.calls[index] = after._replace(result=None)
            self.writers.add(after.calling_function)

    def notes(self) -> Iterator[str]:
        if not (self.calls or self.writers or self.hooked):  # a Python may have started, such as tox itself
            yield UNSEEN
            return
        for function in self.command.functions:
            is_called = any(call.case.known_as == function for call in self.calls)
            if function in self.hooked and not self.hooked[function] and not is_called:
                yield f"--function {function}: no test called it, outside another call"
        tables = {t for call in self.calls for seen in (call.tried, call.real) if seen for t in seen.tables}
        unused = [name for name in self.users_ignore if tables.isdisjoint([name, name.rpartition(".")[0]])]
        yield from (f"--ignore {name}: no call wrote to it" for name in unused)

    def report(self, notes: Sequence[str], error: str | None) -> finding.Report:
        report = report_on(self.calls, self.checker.policy)
        assert report.calls
        doubt = None if report.results else "no call was swept, so nothing is known"
        if unseen := [function for function in self.command.functions if function not in self.hooked]:
            doubt = f"--function {unseen[0]}: no test imported that module; spell it as your imports do"
        counts = report.calls._replace(writers=sorted(self.writers), doubt=doubt, error=error)
        return report._replace(notes=[*report.notes, *notes], calls=counts)


def _untried(case: Case, why: str) -> WatchedCall:
    """This doubt is dropped if the real call writes nothing."""
    return WatchedCall(case).with_doubt(because(Cause.COULD_NOT_RUN, f"{protocol.NOT_FORKED}: {why}"))


def narrowed(command: Sequence[str], test: RunningTest) -> list[str]:
    """The command that runs only this test. A command that we don't know, such as tox, stays as it is."""
    words = list(command)
    if not any(os.path.basename(word) in test.runners for word in words):
        return words
    for word in test.dropped:
        if word in words:  # the last, since an earlier one may be an option's value
            del words[len(words) - 1 - words[::-1].index(word)]
    return [*words, *test.added]
