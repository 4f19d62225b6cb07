"""Explain a trial that went wrong, or say why it can't be judged."""

import json
from collections import Counter
from collections.abc import Sequence

from effectgate.judging.findings import Aftermath
from effectgate.state.values import MAX_LISTED_ROWS, UNCHANGED, Cell, Change, Listing, Part, PartKind, State
from effectgate.trials.values import Trial
from effectgate.worker.messages import Ending, Outcome
from effectgate.worker.statements import Statement

MAX_BLAMED = 5
SETUP_HINT = 'Only the schema differs. If the code creates its tables as it goes, create them in "setup".'


def aftermath(trial: Trial, meant: State = UNCHANGED) -> Aftermath:
    """With the state that was `meant`, it also says what is missing."""
    outcome, state = trial.outcome, trial.state
    errors = [statement for statement in outcome.statements if statement.error]
    failed = next(iter([statement for statement in errors if statement.under_fault] or errors), None)
    committed = commits_to_blame(outcome.statements, state)
    return Aftermath(outcome, committed, failed, state.changes, _missing(meant, state), state.damage)


def commits_to_blame(statements: Sequence[Statement], state: State) -> list[Statement]:
    """The first statements that made these changes durable."""
    names = {part.name for part in state.changes}
    commits = [statement for statement in statements if statement.commits and state.changes]
    # A write may reach a table that it does not name, and then any commit may be the one.
    return ([statement for statement in commits if statement.commits & names] or commits)[:MAX_BLAMED]


def setup_hint(state: State) -> str | None:
    return SETUP_HINT if {part.kind for part in state.changes} == {PartKind.SCHEMA} else None


def _missing(meant: State, left: State) -> dict[Part, Change]:
    def less(whole: Listing, some: Listing) -> Listing:
        if whole.total > MAX_LISTED_ROWS:
            return whole
        rows = tuple((Counter(whole.rows) - Counter(some.rows)).elements())
        return Listing(len(rows), rows)

    missing = {}
    for part, change in meant.changes.items():
        if made := left.changes.get(part):
            if made.digest == change.digest:
                continue
            change = change._replace(
                removed=less(change.removed, made.removed), added=less(change.added, made.added)
            )
        if change.removed.total or change.added.total:
            missing[part] = change
    return missing


def unjudgeable(outcome: Outcome, state: State) -> str | None:
    """Why nothing can be concluded from a trial, if that is so."""
    if outcome.ended is Ending.TIMED_OUT:
        return (
            f"the call timed out after {outcome.timeout:g} s; raise --timeout, "
            "or look for an endless wait or a thread that never ends"
        )
    if state.unreadable:
        return f'the state could not be read ({state.unreadable[0]}); list that table under "ignore"'
    return None


def instability(one: State, other: State, volatile: Sequence[str]) -> str:
    """Why two runs without a fault differ, and what to add to the suite."""
    columns, tables = [], []
    for part in sorted({part for part, _ in one.key ^ other.key}, key=str):
        first, second = one.changes.get(part), other.changes.get(part)
        varying = _varying_columns(first, second) if first and second else []
        columns += [f"{part}.{column}" for column in varying]
        if not varying:
            tables.append(str(part))
    advice = []
    if columns:
        line = json.dumps([*volatile, *columns], ensure_ascii=False)
        advice.append(f'in {", ".join(columns)}; if that is meant, put this in the suite: "volatile": {line}')
    if tables:
        advice.append(f'in the rows of {", ".join(tables)}; make the code repeatable, or use "ignore"')
    return "clean runs differ " + ", and ".join(advice)


def _varying_columns(first: Change, second: Change) -> list[str]:
    if (first.removed, first.added.total) != (second.removed, second.added.total):
        return []

    def cells(change: Change, column: int) -> Counter[Cell]:
        return Counter(row[column] for row in change.added.rows)

    columns = first.table.columns if first.table == second.table else ()
    return [name for n, name in enumerate(columns) if cells(first, n) != cells(second, n)]
