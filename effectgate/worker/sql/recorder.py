"""Record one call, across all its connections."""

import gc
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from effectgate.model.errors import CannotRun, own_fault
from effectgate.model.statement import Place, Statement
from effectgate.snapshot.files import is_within, relative
from effectgate.worker.faults.hooks import Hooks
from effectgate.worker.guards import audit, other_drivers
from effectgate.worker.sql import drivers, log

GiveUp = Callable[[CannotRun], NoReturn]


class Recorder:
    thaws = True  # objects from before the fork may be garbage-collected too

    def __init__(self, guard: audit.Guard, where: Callable[[], Place], give_up: GiveUp) -> None:
        self.other_drivers = other_drivers.OtherDrivers(guard)
        self.start_over(guard, where, give_up)

    def start_over(self, guard: audit.Guard, where: Callable[[], Place], give_up: GiveUp) -> None:
        self.guard = self.other_drivers.guard = guard
        self.where, self.give_up = where, give_up
        self.tracers: list[Any] = []  # each a Tracer, whose module imports this one
        self.databases: dict[tuple[drivers.Driver, str], None] = {}  # in the order they were opened
        self.hooks = Hooks()
        self.recording = self.looks_for_interrupts = False
        self.log = log.Log()
        self.lock = threading.RLock()
        guard.on_file_change = self.record_file_change

    def has_connection(self) -> bool:
        is_tracing = any(tracer.connection() is not None for tracer in self.tracers)
        return is_tracing or bool(self.other_drivers.in_transaction())

    def open_transactions(self) -> list[log.Draft | None]:
        """For each transaction that is left open, the statement that began it, if that was seen."""
        traced = [tracer.opened_by for tracer in self.tracers if tracer.is_left_open()]
        return traced + [None for is_open in self.other_drivers.in_transaction() if is_open]

    def lasting_transactions(self) -> list[log.Draft | None]:
        if not self.open_transactions():
            return []
        if self.thaws:
            gc.unfreeze()
        gc.collect()  # a dropped connection's transaction ends when it is collected
        return self.open_transactions()

    def has_dropped_a_transaction(self) -> bool:
        return any(each.durable and each.pending and each.reference() is None for each in self.tracers)

    def start(self, hooks: Hooks) -> None:
        self.hooks, self.recording = hooks, True

    def stop(self) -> Hooks:
        """Return the hooks that the call has ended with."""
        self.recording = False
        for tracer in self.tracers:
            tracer.finish()  # such as the COMMIT that setting isolation_level runs
        last, self.hooks = self.hooks, Hooks()
        last.lift()
        return last

    @contextmanager
    def recording_into(self, aside: log.Log) -> Iterator[None]:
        """Record into another log for a while, for statements that are no part of the call."""
        own, self.log = self.log, aside
        try:
            yield
        finally:
            with self.lock:
                self.log = own

    @contextmanager
    def using_hooks(self) -> Iterator[Hooks]:
        """Give up on any exception. SQLite would swallow it in a callback, and the trial would then pass."""
        try:
            yield self.hooks
        except Exception as error:
            self.give_up(own_fault(error))

    def in_transaction(self) -> bool:
        return any(tracer.durable and tracer.is_in_a_transaction() for tracer in self.tracers)

    def record_file_change(self, path: str) -> None:
        if self.recording and is_within(path, self.guard.folder) and os.path.exists(path):
            step = Statement(0, "", self.where(), self.in_transaction(), position=self.log.count + 0.5)
            self.log.file_changes[relative(path, self.guard.folder)] = step

    def record(self, sql: str, in_transaction: bool, batch: object, outside: str | None = None) -> log.Draft:
        with self.lock:
            statement = self.log.draft(sql, in_transaction, batch, self.where)
            statement.outside = outside
            self.hooks.starting(statement)
            self.log.add(statement)
        return statement
