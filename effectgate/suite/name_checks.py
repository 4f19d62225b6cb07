"""Match the names that the user wrote with the cases, tables, columns and files that exist."""

from collections.abc import Collection, Sequence

from effectgate.model.errors import CannotRun
from effectgate.model.state import Part, PartKind, Table
from effectgate.snapshot.lost_files import matches
from effectgate.suite.fields import suggest
from effectgate.suite.reader import Suite

Shapes = Sequence[tuple[Part, Table]]  # a table may occur twice, if a call has altered it


def select(suite: Suite, which: str) -> list[str]:
    """The ids of the cases that --cases names."""
    ids = [case.id for case in suite.cases]
    if which in ("all", "positive", "negative"):
        chosen = [case.id for case in suite.cases if which in ("all", case.kind)]
        if not chosen:
            raise CannotRun(f"--cases {which}: {suite.label} has no such case; nothing to check")
        return chosen
    wanted = [which] if which in ids else [part.strip() for part in which.split(",")]
    for name in wanted:
        if name not in ids:
            choices = ["all", "positive", "negative", *ids]
            raise CannotRun(f"--cases: no case {name!r} in {suite.label}; {suggest(name, choices)}")
    return wanted


def misnamed(suite: Suite, shapes: Shapes, files: Collection[str] = ()) -> str | None:
    """The first name that fits no table, column or file. A typo must not weaken a check."""
    literals = {"start": suite.policy.start}
    literals |= {f"cases[{n}].state": case.state or {} for n, case in enumerate(suite.cases)}
    columns = [f"{part}.{column}" for part, table in shapes for column in table.columns]
    tables: dict[str, Table] = {}
    for part, table in shapes:
        if part.kind is PartKind.TABLE:
            tables.setdefault(str(part), table)
    ignored = tuple(name for name in suite.policy.ignore if not any(matches(file, name) for file in files))
    for key, names, kind, known in [
        ("volatile", suite.policy.volatile, "table.column", columns),
        ("ignore", ignored, "table or file" if files else "table", [*tables, *files]),
        *((key, tuple(literal), "table", list(tables)) for key, literal in literals.items()),
    ]:
        for name in names:
            if name not in known:
                return f"{suite.label}: {key}: there is no {kind} {name!r}; {suggest(name, known)}"
    for key, literal in literals.items():
        for name, rows in literal.items():
            shown = [c for c in tables[name].columns if tables[name].ordinary or c != "rowid"]
            for n, row in enumerate(rows):
                if len(row) != len(shown):
                    return (
                        f"{suite.label}: {key}.{name}[{n}]: has {len(row)} values; "
                        f"give one for each column: {', '.join(shown)}"
                    )
    return None
