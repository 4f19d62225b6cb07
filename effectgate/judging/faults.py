"""Say whether a state agrees with a reply. Pure functions over values."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence

from effectgate.values import (
    INDEX_SUFFIX,
    SCHEMA,
    USER_VERSION,
    Change,
    Listing,
    Outcome,
    Row,
    State,
    Statement,
)
from effectgate.state.observer import encode, mask

MEANINGS = {
    "wrong-response": "a request that must fail claims success",
    "torn": "the state is neither the one before the call nor the one after it",
    "lost": "the reply claims success, and nothing was kept",
    "applied": "the reply does not claim success, and everything was kept",
    "left-open": "a transaction is still open, and that connection's next commit will keep it",
    "corrupt": "the database is damaged",
    "race": "no serial order of the callers gives this state with these replies",
}


def judge(
    outcome: Outcome,
    state: State,
    after: State,
    *,
    positive: bool,
    claims_success: bool,
    claimed_when_clean: bool,
) -> list[str]:
    """The verdicts on one trial under a fault. None is a pass."""
    answered = outcome.ended in ("returned", "raised")
    verdicts = []
    if state.damage:
        verdicts.append("corrupt")
    elif state.key and state.key != after.key:
        verdicts.append("torn")
    elif positive and answered and after.key and claims_success != bool(state.key):
        verdicts.append("lost" if claims_success else "applied")
    if not positive and claims_success and not claimed_when_clean:
        verdicts.append("wrong-response")
    if outcome.left_open:
        verdicts.append("left-open")
    return verdicts


def holds_exactly(
    expected: Sequence[Sequence[object]],
    found: Listing | None,
    masked: Sequence[int],
    removed: Sequence[Row] = (),
) -> bool:
    """Whether a table has just these rows. A volatile value need only be of the same kind."""
    if found is None or found.total != len(expected):
        return False
    wanted, present = Counter(map(encode, expected)), Counter(found.rows)
    absent, surplus = wanted - present, present - wanted
    # A row that is spelled as it was at the start must stay, so no mask may excuse its removal.
    if not absent.keys().isdisjoint(removed):
        return False
    return _masked(absent.elements(), masked) == _masked(surplus.elements(), masked)


def changes_only_volatile_values(change: Change) -> bool:
    return _masked(change.removed.rows, change.table.masked) == Counter(change.added.rows)


def _masked(rows: Iterable[Row], masked: Sequence[int]) -> Counter[Row]:
    return Counter(mask(row, masked) for row in rows)


def commits_to_blame(statements: Sequence[Statement], state: State) -> list[Statement]:
    """The statements that made these changes durable, the earliest first."""
    names = {name.removesuffix(INDEX_SUFFIX) for name in state.changes}
    names |= {name.rpartition(":")[2] for name in names}
    if USER_VERSION in names:
        names.add(SCHEMA)
    commits = [statement for statement in statements if statement.commits and state.changes]
    return [statement for statement in commits if statement.commits & names] or commits


def instability(one: State, other: State, volatile: Sequence[str]) -> str:
    """Why two runs without a fault differ, and what to add to the suite."""
    columns, tables = [], []
    for name in sorted({name for name, _ in one.key ^ other.key}):
        first, second = one.changes.get(name), other.changes.get(name)
        varying = _varying_columns(first, second) if first and second else []
        columns += [f"{name}.{column}" for column in varying]
        if not varying:
            tables.append(name)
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

    def values(change: Change, column: int) -> Counter[str]:
        return Counter(json.dumps(json.loads(row)[column]) for row in change.added.rows)

    columns = first.table.columns if first.table == second.table else ()
    return [name for n, name in enumerate(columns) if values(first, n) != values(second, n)]
