"""Run the user's tests, and visit each call that they make."""

import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from socket import socket
from typing import NamedTuple

from effectgate.gates.pipeline import Interrupted
from effectgate.model.errors import WATCH_NEEDS, CannotRun
from effectgate.model.finding import Report
from effectgate.model.outcome import CallSummary
from effectgate.model.trial import TrialName
from effectgate.model.verdicts import Cause, Gate
from effectgate.runner.runner import workplace
from effectgate.watch.calls import WatchedCall, after_the_real_call, doubt_about
from effectgate.watch.command import ForkServer, WatchedCommand
from effectgate.watch.one_call import Visitor
from effectgate.watch.protocol import (
    NOT_FORKED,
    AgentMessage,
    CallBegins,
    CallEnded,
    Hooked,
    RunningTest,
    Unswept,
    Writer,
)
from effectgate.watch.summary import results_of
from effectgate.worker.protocol import Remarks

REMEDY = (
    "put one transaction around each such call; --ignore TABLE leaves out one that may lag, such as a log"
)
UNSEEN = (
    "no Python was seen to use a database; the one that runs the tests must be 3.11 or later, and get "
    "PYTHONPATH and EFFECTGATE_WATCH (under tox, list both in pass_env) and no -I, -E or -S"
)
MAX_SUGGESTED = 10


class Plan(NamedTuple):
    command: Sequence[str]
    functions: Sequence[str]
    ignore: Sequence[str]
    jobs: int
    timeout: float


def run(plan: Plan, again: Sequence[str], progress: Callable[[TrialName], None], remarks: Remarks) -> Report:
    """`again` are the words that start this run again, less its command."""
    with workplace() as (folder, cleaner, at_the_end):
        visitor = Visitor(folder, cleaner, plan.ignore, plan.jobs, plan.timeout, progress, remarks)
        command = WatchedCommand(plan.command, plan.functions, folder, cleaner)
        at_the_end.append(command.stop)
        record = Session(plan, again, visitor, command.interrupt)
        try:
            for message, channel in command.messages():
                record.hear(message, channel)
        except KeyboardInterrupt:
            command.stop()  # first, so that the report comes after the tests' last words
            raise Interrupted(record.report(["interrupted; later calls were not swept"], None)) from None
        too_old = command.mark("too-old")
        if too_old and not record.visits:
            raise CannotRun(f"{WATCH_NEEDS}, and the command runs an older one: {too_old}")
        for caller in list(record.running):
            record.hear_of_the_end(caller, CallSummary("the end of its process", frozenset("?")))
        errors = [f"--function {name}: {problem}" for name, problem in record.hooked.items() if problem]
        if failure := command.mark("failure"):
            errors.insert(0, f"a fault in effectgate itself: {failure}")
        if status := command.process.returncode:
            errors.append(f"the command failed with status {status}; tests that did not run were not watched")
        notes = [f"{too_old} was not watched, since it is older than Python 3.11"] if too_old else []
        return record.report([*record.notes(), *notes], next(iter(errors), None))


class Session:
    """Of all that the watched processes have said."""

    def __init__(
        self, plan: Plan, again: Sequence[str], visitor: Visitor, interrupt: Callable[[], None]
    ) -> None:
        self.plan, self.again, self.visitor, self.interrupt = plan, again, visitor, interrupt
        self.visits: list[WatchedCall] = []
        self.running: dict[int, int] = {}  # by process: the index of the visit whose real call is under way
        self.swept: set[Hashable] = set()
        self.unswept: set[str] = set()
        self.names = Counter[str]()
        self.writers: dict[str, None] = {}
        self.hooked: dict[str, str | None] = {}

    def hear(self, message: AgentMessage, channel: socket) -> None:
        match message:
            case CallBegins():
                self._visit(message, ForkServer(message.server, channel, self.plan.timeout))
            case CallEnded(caller, summary, failure):
                if caller not in self.running:  # such as for want of memory
                    unseen = WatchedCall(RunningTest("a test"), "", f"call {len(self.visits) + 1}")
                    self._add(caller, unseen.with_doubt(f"{NOT_FORKED}: {failure}", Cause.OTHER))
                self.hear_of_the_end(caller, summary)
            case Unswept(test, label):
                if label not in self.unswept and (reason := doubt_about(message, self.visitor.ignore)):
                    # A call of its own, since nothing shows which one has caused it.
                    self.unswept.add(label)
                    visit = WatchedCall(test, label, self._name(test, label))
                    self.visits.append(visit.with_doubt(reason, Cause.THREAD))
            case Writer(function):
                self.writers[function] = None
            case Hooked(function, problem):
                self.hooked[function] = problem

    def _name(self, test: RunningTest, label: str) -> str:
        self.names[name := f"{test.name} {label}"] += 1
        return name if self.names[name] == 1 else f"{name} #{self.names[name]}"

    def _visit(self, arrival: CallBegins, server: ForkServer) -> None:
        name = self._name(arrival.test, arrival.label)
        ignore = dict.fromkeys([*self.visitor.ignore, *arrival.ignore])
        self.visitor = self.visitor._replace(ignore=list(ignore))
        try:
            visit = self.visitor.visit(arrival, name, server.launch, self.swept)
        except KeyboardInterrupt:
            self.interrupt()  # now, since in the real call a callback of SQLite's could swallow it
            raise
        finally:
            server.dismiss()
        self._add(arrival.caller, visit)

    def _add(self, caller: int, visit: WatchedCall) -> None:
        self.running[caller] = len(self.visits)
        self.visits.append(visit)
        self.swept.add(visit.pattern)

    def hear_of_the_end(self, caller: int, real: CallSummary) -> None:
        index = self.running.pop(caller)
        before = self.visits[index]
        self.visits[index] = after = after_the_real_call(before, real, self.visitor.ignore)
        if before.result and after.pattern is None:  # its sweep does not count, so a like call gets one
            self.swept.discard(before.pattern)

    def notes(self) -> Iterator[str]:
        if not (self.visits or self.writers or self.hooked):  # a Python may have started, such as tox itself
            yield UNSEEN
            return
        for function in self.plan.functions:
            is_called = any(visit.label == function.partition(":")[2] for visit in self.visits)
            if function in self.hooked and not self.hooked[function] and not is_called:
                yield f"--function {function}: no test called it, outside another call"
        tables = {t for v in self.visits for seen in (v.tried, v.real) if seen for t in seen.tables}
        yield from (
            f"--ignore {table}: no call wrote to it" for table in self.plan.ignore if table not in tables
        )
        if self.writers and not any(visit.is_swept for visit in self.visits):
            flags = " ".join(f"--function {name}" for name in list(self.writers)[:MAX_SUGGESTED])
            yield f"these functions wrote to a database; to sweep their calls, add: {flags}"

    def report(self, notes: Sequence[str], error: str | None) -> Report:
        shown, calls = results_of(self.visits)
        results = [
            result._replace(test=test.name, command=[*self.again, "--", *narrowed(self.plan.command, test)])
            for test, result in shown
        ]
        masked = sorted({column for result in results for column in result.judgement.masked})
        notes = [*dict.fromkeys(note for result in results for note in result.judgement.notes), *notes]
        notes += [REMEDY] * any(result.judgement.findings for result in results)
        doubts = [
            f"--function {function}: no test imported that module; spell it as your imports do"
            for function in self.plan.functions
            if function not in self.hooked
        ]
        doubts += ["no call was swept, so nothing is known"] * (not calls.swept)
        calls = calls._replace(doubt=next(iter(doubts), None), error=error)
        return Report("watch", Gate.FAULTS, results, masked, self.visitor.ignore, notes, calls)


def narrowed(command: Sequence[str], test: RunningTest) -> list[str]:
    """To that one test, if the command is its runner's own. Any other runs it too, among the rest."""
    words = list(command)
    if not any(os.path.basename(word) in test.runners for word in words):
        return words
    for word in test.dropped:
        if word in words:  # the last, since an earlier one may be an option's value
            del words[len(words) - 1 - words[::-1].index(word)]
    return [*words, *test.added]
