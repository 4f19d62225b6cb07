"""Build the start: run the setup, then the import."""

import os
import sqlite3
import time
from collections.abc import Iterable

from effectgate.model.case import Literals
from effectgate.model.errors import CannotRun
from effectgate.model.program import ExistingDatabase, ExistingFolder
from effectgate.model.state import MAX_LISTED_ROWS, Part
from effectgate.model.trial import Start
from effectgate.model.words import Clock, words_in
from effectgate.runner import folders
from effectgate.runner.slots import Pool, Slot
from effectgate.snapshot import files
from effectgate.snapshot.reader import StateReader
from effectgate.suite.name_checks import misnamed
from effectgate.suite.reader import Suite

SAMPLED_ROWS = 100  # of each table, for the times and tokens that the start holds


def prepare(suite: Suite, pool: Pool, reader: StateReader, scratch: str) -> Start:
    first = pool.slots[0]
    for slot in pool.slots:
        slot.worker()  # so that the interpreters start side by side
    _set_up(suite, first)
    folder = import_source = after_setup = os.path.join(scratch, "after-setup")
    first.save(after_setup)

    imported = pool.map(lambda _, slot: slot.run_import(after_setup), pool.slots)[0]
    if not imported.can_fork:
        pool.close()
    if not files.same_folders(first.folder, after_setup):
        folder = os.path.join(scratch, "after-import")
        first.save(folder)
        pool.close()
        # Later imports see the start, as a restart would, unless they would change it again.
        if _import_leaves_unchanged(folder, first, reader):
            import_source = folder

    try:
        tables = reader.shapes(folder)
    except (sqlite3.Error, UnicodeError) as error:
        raise CannotRun(f"{suite.label}: setup: the database can't be read: {error}") from None
    if mistake := misnamed(suite._replace(cases=(), volatile=(), ignore=()), list(tables.items())):
        raise CannotRun(mistake)
    words = words_of_the_start(folder, tables, reader)
    rows = reader.listings(folder, listing_limits(suite.start))
    restarts = imported.has_opened_a_database and import_source == folder
    return Start(folder, import_source, imported.can_fork, tables, rows, words, restarts=restarts)


def words_of_the_start(folder: str, tables: Iterable[Part], reader: StateReader) -> frozenset[str]:
    samples = reader.listings(folder, dict.fromkeys(map(str, tables), SAMPLED_ROWS)).values()
    words = frozenset(words_in(cell for rows in samples for row in rows.rows for cell in row))
    # Or else a call that sets a time would change nothing now, and something a second later.
    wait_if_the_time_is_in(words, reader.clock())
    return words


def listing_limits(literals: Literals) -> dict[str, int]:
    return {name: len(rows) + MAX_LISTED_ROWS for name, rows in literals.items()}


def _set_up(suite: Suite, slot: Slot) -> None:
    setup = suite.setup
    if isinstance(setup, ExistingFolder):
        folders.refill(slot.folder, setup.path)
    elif not isinstance(setup, ExistingDatabase):
        slot.get_ready("the setup", setup)
    elif not folders.copy_database(setup.path, os.path.join(slot.folder, suite.program.database)):
        raise CannotRun(f"{setup.path} changed while it was copied; stop its writer, or use a backup")


def _import_leaves_unchanged(folder: str, slot: Slot, reader: StateReader) -> bool:
    try:
        slot.run_import(folder)
    except CannotRun:
        return False
    slot.close()
    return not reader.state(slot.folder, folder).changes


def wait_if_the_time_is_in(words: Iterable[str], clock: Clock) -> None:
    """Wait for the next second if a word may be this one, give or take some minutes or days."""
    moments = filter(None, map(clock.moment_of, words))
    if any(m.resolution == 1 and round(m.seconds) % 60 == int(clock.now) % 60 for m in moments):
        wait_for_a_tick(clock.now)


def wait_for_a_tick(since: float) -> None:
    time.sleep(max(int(since) + 1.02 - time.time(), 0))
