"""Build the start: run the setup, then the import."""

import os
import sqlite3

from effectgate.model import case, errors, outcome, policy, state, trial
from effectgate.model.program import Existing
from effectgate.model.words import words_in
from effectgate.runner import cleanup, runner
from effectgate.runner.slots import Pool, Slot
from effectgate.runner.worker_handle import new_interpreter
from effectgate.runner.workspace import Workspace
from effectgate.snapshot import files
from effectgate.snapshot.reader import StateReader
from effectgate.suite.name_checks import misnamed
from effectgate.suite.reader import Suite

SAMPLED_ROWS = 100  # of each table, for the times and tokens that the start holds


def runner_for(suite: Suite, workspace: Workspace, jobs: int, slots: int) -> runner.Runner:
    program, scratch = suite.program, workspace.folder
    pool = Pool([Slot(n, scratch, program, workspace, new_interpreter) for n in range(slots)], jobs)
    workspace.at_the_end.append(pool.close)
    first, reader = pool.slots[0], StateReader(program.database, suite.policy.volatile, suite.policy.ignore)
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
        start = start_in(folder, reader, workspace.remarks)
    except (sqlite3.Error, UnicodeError) as error:
        raise errors.CannotRun(f"{suite.label}: setup: the database can't be read: {error}") from None
    only_the_start = suite._replace(cases=(), policy=policy.Policy(start=suite.policy.start))
    if mistake := misnamed(only_the_start, list(start.tables.items())):
        raise errors.CannotRun(mistake)
    rows = reader.listings(folder, listing_limits(suite.policy.start))
    restarts = imported.has_opened_a_database and import_source == folder
    start = start._replace(import_source=import_source, imports_once=imported.can_fork, rows=rows)
    return runner.Runner(workspace, program, start._replace(restarts=restarts), pool, reader)


def start_in(folder: str, reader: StateReader, remarks: outcome.Remarks) -> trial.Start:
    tables = reader.shapes(folder)
    reader.note_secrets(remarks, folder, tables)
    samples = reader.listings(folder, dict.fromkeys(map(str, tables), SAMPLED_ROWS)).values()
    words = frozenset(words_in(cell for rows in samples for row in rows.rows for cell in row))
    # Otherwise a call that sets a time would change nothing now, and something a second later.
    reader.wait_if_the_time_is_in(words)
    return trial.Start(folder, folder, True, tables, {}, words)


def listing_limits(literals: case.Literals) -> dict[str, int]:
    return {name: len(rows) + state.MAX_LISTED_ROWS for name, rows in literals.items()}


def _set_up(suite: Suite, slot: Slot) -> None:
    setup = suite.setup
    if not isinstance(setup, Existing):
        slot.get_ready("the setup", setup)
    elif os.path.isdir(setup.path):
        cleanup.refill(slot.folder, setup.path)
    elif not files.copy_database(setup.path, os.path.join(slot.folder, suite.program.database)):
        raise errors.CannotRun(f"{setup.path} changed while it was copied; stop its writer, or use a backup")


def _import_leaves_unchanged(folder: str, slot: Slot, reader: StateReader) -> bool:
    try:
        slot.run_import(folder)
    except errors.CannotRun:
        return False
    slot.close()
    return not reader.state(slot.folder, folder).changes
