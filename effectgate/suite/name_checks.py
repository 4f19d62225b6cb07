"""Match the names that the user wrote with the cases, trials, tables, columns and files that exist."""

import re
from collections.abc import Collection, Sequence
from urllib.parse import unquote

from effectgate.model import state, trial, verdicts
from effectgate.model.errors import CannotRun
from effectgate.model.faults import KINDS, Kind
from effectgate.model.policy import Policy
from effectgate.snapshot.reader import matches
from effectgate.suite import fields, reader

Shapes = Sequence[tuple[state.Part, state.Table]]  # a table may occur twice, if a call has altered it


def select(suite: reader.Suite, which: str) -> list[str]:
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
            raise CannotRun(f"--cases: no case {name!r} in {suite.label}; {fields.suggest(name, choices)}")
    return wanted


def with_faults(policy: Policy, which: str | None) -> Policy:
    """The policy that runs only the faults that --faults names, by their columns in the grid."""
    columns = list(dict.fromkeys(kind.column for kind in policy.faults))
    wanted = [part.strip() for part in which.split(",")] if which else columns
    for name in [name for name in wanted if name not in columns]:
        key = next((kind.key for kind in KINDS if kind.column == name), None)
        remedy = f'it needs a suite with "{key}"' if key else fields.suggest(name, columns)
        raise CannotRun(f"--faults: there is no fault {name!r} here; {remedy}")
    return policy._replace(left_out=[name for name in columns if name not in wanted])


def misnamed(suite: reader.Suite, shapes: Shapes, files: Collection[str] = ()) -> str | None:
    """The first name that fits no table, column or file. A typo must not weaken a check."""
    literals = {"start": suite.policy.start}
    literals |= {f"cases[{n}].state": case.state or {} for n, case in enumerate(suite.cases)}
    columns = [f"{part}.{column}" for part, table in shapes for column in table.columns]
    tables: dict[str, state.Table] = {}
    for part, table in shapes:
        if part.kind is state.PartKind.TABLE:
            tables.setdefault(str(part), table)
    ignored = tuple(name for name in suite.policy.ignore if not any(matches(file, name) for file in files))
    for key, names, kind, known in [
        ("volatile", suite.policy.volatile, "table.column", columns),
        ("ignore", ignored, "table or file" if files else "table", [*tables, *files]),
        *((key, tuple(literal), "table", list(tables)) for key, literal in literals.items()),
    ]:
        for name in names:
            if name not in known:
                return f"{suite.label}: {key}: there is no {kind} {name!r}; {fields.suggest(name, known)}"
    for key, literal in literals.items():
        for name, rows in literal.items():
            shown = [c for c in tables[name].columns if tables[name].ordinary or c != "rowid"]
            for n, row in enumerate(rows):
                if len(row) != len(shown):
                    remedy = f"give one for each column: {', '.join(shown)}"
                    return f"{suite.label}: {key}.{name}[{n}]: has {len(row)} values; {remedy}"
    return None


def trial_named(text: str) -> trial.TrialName:
    match text.split("/"):
        case [case, "clean"]:
            return trial.Clean(_unescaped(case))
        case [case, "race", partner, schedule]:
            return trial.Raced(_unescaped(case), _unescaped(partner), _schedule(schedule))
        case [case, fault, statement] if re.fullmatch("[1-9][0-9]{0,8}", statement):
            return trial.Faulted(_unescaped(case), *_fault(fault), int(statement))
    raise no_such_trial(text)


def no_such_trial(text: str) -> CannotRun:
    remedy = "copy the name from a report, such as CASE/clean or CASE/error/3"
    return CannotRun(f"--only: there is no trial {text!r}; {remedy}")


def _fault(text: str) -> tuple[Kind, bool]:
    faults = [(kind, False) for kind in KINDS] + [(kind, True) for kind in KINDS if kind.can_be_held]
    named = {kind.spelled(held): (kind, held) for kind, held in faults}
    if text not in named:
        raise CannotRun(f"--only: there is no fault {text!r}; choose from: {', '.join(named)}")
    return named[text]


def _schedule(text: str) -> trial.Schedule:
    if not re.fullmatch(r"[AB](\.[1-9][0-9]{0,8})*", text):
        raise CannotRun(f"--only: there is no schedule {text!r}; one looks like A.2 or B.1.7")
    first, *points = text.split(".")
    return trial.Schedule(trial.CALLERS.index(first), tuple(map(int, points)))


def _unescaped(text: str) -> str:
    try:
        return unquote(text, errors="surrogatepass")
    except UnicodeError:
        raise no_such_trial(text) from None


def replaying(name: trial.TrialName, suite: reader.Suite, gate: verdicts.Gate) -> Policy:
    """The policy that runs just this trial, with the clean runs that judge it."""
    ids = {name.case, name.partner} if isinstance(name, trial.Raced) else {name.case}
    if not ids <= {case.id for case in suite.cases}:
        raise no_such_trial(str(name))
    if not isinstance(name, trial.Clean):
        gate = verdicts.Gate.RACES if isinstance(name, trial.Raced) else verdicts.Gate.FAULTS
    elif gate is not verdicts.Gate.RESPONSE:
        gate = verdicts.Gate.EFFECTS
    return suite.policy._replace(gate=gate, selected=ids, only=name)
