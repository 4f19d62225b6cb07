"""Explain a trial that went wrong, or say why it can't be judged."""

import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence, Set

from effectgate.judge.escapes import name_of, steps_of
from effectgate.judge.masks.compare import Masks
from effectgate.model.errors import Cause, Doubt, because
from effectgate.model.finding import Evidence, Replay
from effectgate.model.outcome import Ending, Outcome
from effectgate.model.state import MAX_LISTED_ROWS, SCHEMA_TABLE, Change, Listing, Part, PartKind, Row, State
from effectgate.model.statement import Statement
from effectgate.model.trial import Trial, TrialName

MAX_BLAMED = 5
CALL_HINT = "Make the call after the commit and catch its error, or commit the intent first."
FILE_HINT = 'Give a new file a new name, and delete the old one after the commit. Put caches under "ignore".'
SETUP_HINT = 'Only the schema differs. If the code creates its tables as it goes, create them in "setup".'
Changes = Mapping[Part, Change]


def evidence(trial: Trial, missing: Changes | None = None, escaped: Set[str] = frozenset()) -> Evidence:
    """`escaped` are the names of outside calls and files."""
    outcome, state = trial.outcome, trial.state
    errors = [statement for statement in outcome.statements if statement.error]
    failed = next(iter([statement for statement in errors if statement.under_fault] or errors), None)
    committed = commits_to_blame(trial)
    steps = steps_of(outcome, state.lost_files)
    indexes = [n for n, step in enumerate(steps) if name_of(step) in escaped and not step.error][:MAX_BLAMED]
    left = Evidence(outcome, committed, failed, trial.final_state.changes, missing or {}, state.damage)
    left = left._replace(escaped=[steps[n] for n in indexes], neighbours=_beside(steps, indexes))
    if not (resend := trial.resend):
        return left
    again = evidence(resend, escaped=escaped - state.lost_files.keys())
    return left._replace(resend=again, damage=again.damage)


def escape_hint(escaped: Set[str], state: State) -> str:
    return FILE_HINT if escaped <= state.lost_files.keys() else CALL_HINT


def neighbours_of_escapes(trial: Trial) -> list[Statement]:
    """The statements that a finding may show before and after an outside call or a lost file."""
    steps, by_name = steps_of(trial.outcome, trial.state.lost_files), defaultdict(list)
    for index, step in enumerate(steps):
        if name_of(step):
            by_name[name_of(step)].append(index)
    indexes = [index for some in by_name.values() for index in some[:MAX_BLAMED]]
    return [step for step in _beside(steps, indexes) if step.number]


def _beside(steps: Sequence[Statement], indexes: Sequence[int]) -> list[Statement]:
    around = {index + offset for index in indexes for offset in (-1, 1)}.difference(indexes)
    return [steps[index] for index in sorted(around) if 0 <= index < len(steps)]


def replay_of(name: TrialName, trial: Trial) -> Replay:
    return Replay(name, trial, commits_to_blame(trial))


def commits_to_blame(trial: Trial) -> list[Statement]:
    """The first few statements that committed the trial's changes, and the last one."""
    statements, state = trial.outcome.statements, trial.state
    names = {part.name for part in state.changes}
    commits = [statement for statement in statements if statement.commits and state.changes]
    # A trigger may write to a table that no statement names. Then any commit may be to blame.
    commits = [statement for statement in commits if statement.commits & names] or commits
    del commits[MAX_BLAMED - 1 : -1]
    return commits


def kept_writes(trial: Trial) -> list[Statement]:
    """The statements that wrote to a table whose changes were kept."""
    names = {part.name for part in trial.state.changes}
    writes = [s for s in trial.outcome.statements if s.writes & names and s.on_disk and not s.error]
    return [write for write in writes if write.has_changed_rows or SCHEMA_TABLE in write.writes]


def call_path(committed: Sequence[Statement]) -> Hashable:
    """Equal for two trials that blame the same commit, reached through the same lines.

    The last commit made the torn state. Each earlier commit gets its own finding, from a kill just after it.
    """
    return tuple((commit.place.route, commit.place.innermost or commit.commits) for commit in committed[-1:])


def setup_hint(state: State) -> str | None:
    return SETUP_HINT if {part.kind for part in state.changes} == {PartKind.SCHEMA} else None


def missing_from(left: State, meant: State, masks: Masks) -> dict[Part, Change]:
    """The changes that the clean run makes, and that this trial lacks."""

    def less(part: Part, change: Change, whole: Listing, some: Sequence[Row]) -> Listing:
        if whole.total > MAX_LISTED_ROWS:
            return whole
        made, rows = Counter(masks.rows(part, change, some)), []
        for row, masked in zip(whole.rows, masks.rows(part, change, whole.rows)):
            made[masked] -= 1
            rows += [row] * (made[masked] < 0)
        return Listing(len(rows), tuple(rows))

    missing = {}
    for part, change in meant.changes.items():
        if made := left.changes.get(part):
            if made.digest == change.digest:
                continue
            # An update removes the old row. It is still missing if the new row is not the right one.
            unmeant = less(part, change, made.added, change.added.rows).rows if made.is_listed else ()
            halfway = set(filter(None, map(made.table.key_of, unmeant)))
            gone = [row for row in made.removed.rows if made.table.key_of(row) not in halfway]
            removed = less(part, change, change.removed, gone)
            change = change._replace(removed=removed, added=less(part, change, change.added, made.added.rows))
        if change.removed.total or change.added.total:
            missing[part] = change
    return missing


def unjudgeable(outcome: Outcome, state: State) -> Doubt | None:
    """Why nothing can be concluded from a trial, if that is so."""
    if outcome.ended is Ending.TIMED_OUT:
        return because(Cause.TIMED_OUT, outcome.timeout)
    return because(Cause.UNREADABLE, state.unreadable[0]) if state.unreadable else None


def trouble_with(outcome: Outcome, state: State) -> Doubt | None:
    """Like `unjudgeable`, for a fault or a race. There, a process that ends itself can't be judged."""
    if outcome.ended is Ending.DIED:
        return because(Cause.DIED, outcome.exit_status)
    return unjudgeable(outcome, state)


def instability(one: State, other: State, masks: Masks, volatile: Sequence[str]) -> Iterator[Doubt]:
    """Where two clean runs differ by more than times and tokens."""
    columns, tables = [], []
    for part in sorted({part for part, _ in masks.key(one) ^ masks.key(other)}, key=str):
        first, second = one.changes.get(part), other.changes.get(part)
        names = _varying_columns(part, first, second, masks) if first and second else []
        varying = [column for name in names if (column := f"{part}.{name}") not in volatile]
        columns += varying
        if not varying:
            tables.append(str(part))
    if columns:
        yield because(Cause.VALUES_VARY, ", ".join(columns), paste_volatile(volatile, columns))
    if tables:
        yield because(Cause.ROWS_VARY, ", ".join(tables))


def paste_volatile(volatile: Sequence[str], more: Sequence[str]) -> str:
    return f'put this in the suite: "volatile": {json.dumps([*volatile, *more], ensure_ascii=False)}'


def _varying_columns(part: Part, first: Change, second: Change, masks: Masks) -> list[str]:
    if (first.removed, first.added.total, first.table) != (second.removed, second.added.total, second.table):
        return []
    ones, others = (masks.rows(part, change, change.added.rows) for change in (first, second))
    columns = zip(first.table.columns, zip(*ones), zip(*others))
    return [name for name, one, other in columns if Counter(one) != Counter(other)]
