"""Compare tables with the rows that a suite spells out in `start` and `state`."""

from collections import Counter
from collections.abc import Mapping, Sequence

from effectgate.judge.blame import paste_volatile
from effectgate.model.case import Literals
from effectgate.model.finding import Finding, Mismatch
from effectgate.model.policy import Policy
from effectgate.model.state import Change, Listing, Part, Row, Table
from effectgate.model.trial import Trial
from effectgate.model.words import Clock, blurred, words_in

MIN_HINTED_LENGTH = 10  # of a word that may be a time or a token; a shorter one is more often an amount

Rows = Sequence[Row]
Shapes = Mapping[Part, Table]
Mismatches = Mapping[str, Mismatch]


def with_mismatches(finding: Finding, wrong: Mismatches, shapes: Shapes, policy: Policy) -> Finding:
    """Add the rows that differ, and a hint if a literal may be a placeholder for a time or a token."""
    cells = [(str(p), table, n) for p, table in shapes.items() for n in range(len(table.columns))]
    cells = [(name, table, n) for name, table, n in cells if name in wrong and n not in table.volatile]
    columns = [f"{name}.{table.columns[n]}" for name, table, n in cells if _may_vary(wrong[name], n)]
    hint = f"If a literal stands for a time or a token, {paste_volatile(policy.volatile, columns)}"
    extent = finding.extent._replace(missing=frozenset(wrong))
    return finding._replace(tables=wrong, extent=extent, hint=hint if columns else finding.hint)


def _may_vary(mismatch: Mismatch, n: int) -> bool:
    expected, found = ({row[n] for row in each.rows if n < len(row)} if each else set() for each in mismatch)
    return any(len(word) >= MIN_HINTED_LENGTH and not word.isalpha() for word in words_in(found - expected))


def mismatches(literals: Literals, trial: Trial, shapes: Shapes, rejected: bool = False) -> Mismatches:
    parts, found, clock = {str(part): part for part in shapes}, trial.reopened, trial.clock

    def is_as_listed(name: str) -> bool:
        if name not in parts or name not in found:
            return False
        change = trial.state.changes.get(parts[name])
        # No mask may hide what a rejection changed, such as one password hash for another.
        if change and rejected and _changes_only_masked_values(change, clock):
            return False
        removed = change.removed.rows if change else ()
        return _has_exactly(literals[name], found[name], shapes[parts[name]], removed, clock)

    wrong = [name for name in literals if not is_as_listed(name)]
    return {name: Mismatch(Listing(len(literals[name]), literals[name]), found.get(name)) for name in wrong}


def _has_exactly(expected: Rows, found: Listing, table: Table, removed: Rows, clock: Clock) -> bool:
    """Whether a table has just these rows. Any value of the right type stands for a masked one."""
    wanted, present = Counter(expected), Counter(found.rows)
    absent, surplus = wanted - present, present - wanted
    # If the literal lists a row of the start, that exact row must stay. No mask may excuse its removal.
    if found.total != len(expected) or not absent.keys().isdisjoint(removed):
        return False
    by_masks: dict[tuple[int, ...], Counter[Row]] = {}
    for row in surplus.elements():
        masked = blurred(row, table, clock)
        columns = tuple(n for n, cell in enumerate(row) if cell != masked[n])
        by_masks.setdefault(columns, Counter())[masked] += 1
    for columns in sorted(by_masks, key=len):
        unmatched = by_masks[columns]
        for row in list(absent.elements()):
            if unmatched[masked := blurred(row, Table((), volatile=columns), clock)]:
                unmatched[masked] -= 1
                absent[row] -= 1
    return not absent.total()


def _changes_only_masked_values(change: Change, clock: Clock) -> bool:
    table = change.table._replace(volatile=change.table.volatile + change.table.clocked)
    removed, added = (Counter(blurred(row, table, clock) for row in side.rows) for side in change.sides)
    return removed == added
