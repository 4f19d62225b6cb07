"""What the gates found, as the JSON values from which every report is made."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from effectgate.values import (
    GATES,
    MAX_LISTED_ROWS,
    SCHEMA,
    Change,
    Json,
    Listing,
    Outcome,
    State,
    Statement,
    Table,
    Trial,
)
from effectgate.suite.reader import ANY_REPLY, Case, Known, Suite
from effectgate.judging.faults import commits_to_blame

FORMAT = 1
MAX_BLAMED = 5
JSON_WIDTH = 80
SUCCESS_HINT = (
    'Success was guessed from the replies of clean runs. If the guess is wrong, set "success" in the suite.'
)
SETUP_HINT = 'Only the schema differs. If the code creates its tables as it goes, create them in "setup".'
# Exceptions that more often come from the suite than from the code.
SUITE_HINTS = {
    r"PathLike.*Connection": 'If the function takes a path, set "receives": "path".',
    r"'str' object has no attribute '(execute|cursor)": 'If it takes a connection, remove "receives".',
    r"no such table": 'Check that "setup" creates it, and that "database" is the file that the code opens.',
}


class Result:
    """One case on its way through the gates."""

    def __init__(self, case: Case, clean: Trial) -> None:
        self.case, self.clean = case, clean
        self.gate = GATES[0]  # the furthest that it has reached
        self.trials = 1
        self.findings: list[dict[str, Json]] = []
        self.inconclusive: list[dict[str, Json]] = []
        self.notes: list[str] = list(clean.state.notes)
        self.extras: dict[str, Json] = {}

    @property
    def goes_on(self) -> bool:
        return not self.findings and not self.inconclusive

    @property
    def status(self) -> str:
        if any("known" not in finding for finding in self.findings):
            return "failed"
        return "inconclusive" if self.inconclusive else "passed"

    def add(self, verdict: str, trial: str, message: str, **facts: Json) -> None:
        finding = {"gate": self.gate, "verdict": verdict, "trial": trial, "message": message}
        self.findings.append(finding | {key: fact for key, fact in facts.items() if fact})

    def doubt(self, reason: str, trial: str | None = None) -> None:
        if all(reason != doubt["reason"] for doubt in self.inconclusive):
            self.inconclusive.append({"gate": self.gate, "reason": reason, "trial": trial})


def trial_name(*parts: object) -> str:
    """A name for --only that can be printed, pasted and split again, whatever a case's id holds."""

    def escape(c: str) -> str:
        if c.isprintable() and c not in "%/":
            return c
        return "".join(f"%{byte:02X}" for byte in c.encode("utf-8", "surrogatepass"))

    return "/".join("".join(map(escape, str(part))) for part in parts)


def unjudgeable(outcome: Outcome, state: State, timeout: float) -> str | None:
    """Why nothing can be concluded from a trial, if that is so."""
    if outcome.ended == "timed out":
        return (
            f"the call timed out after {timeout:g} s; raise --timeout, "
            "or look for an endless wait or a thread that never ends"
        )
    if state.unreadable:
        return f'the state could not be read ({state.unreadable[0]}); list that table under "ignore"'
    return None


def wreck(outcome: Outcome, state: State, after: State | None = None) -> dict[str, Json]:
    """The facts of a trial that went wrong: who committed, what failed, and what is left."""
    blamed = commits_to_blame(outcome.statements, state)[:MAX_BLAMED]
    errors = [statement for statement in outcome.statements if statement.error]
    failed = [statement for statement in errors if statement.under_fault] or errors
    only_schema = state.changes and all(name.endswith(SCHEMA) for name in state.changes)
    return {
        "committed_at": next(iter(blamed[0].lines), None) if blamed else None,
        "committed": [statement_json(statement) for statement in blamed],
        "opened": outcome.opened_by and statement_json(outcome.opened_by),
        "failed": failed and statement_json(failed[0]),
        "reply": reply_json(outcome),
        "kept": changes_json(state),
        "missing": after and changes_json(after, beyond=state),
        "damage": list(state.damage),
        "hint": only_schema and SETUP_HINT,
    }


def statement_json(statement: Statement) -> dict[str, Json]:
    event: dict[str, Json] = {
        "number": statement.number,
        "sql": statement.sql,
        "at": list(statement.lines),
        "in_transaction": statement.in_transaction,
    }
    if statement.commits:
        event["commits"] = sorted(statement.commits)
    if statement.error:
        event["error"] = statement.error
    if statement.rows:
        event["rows"] = tables_json(statement.rows)
    return event


def trace_json(outcome: Outcome) -> list[dict[str, Json]]:
    return [statement_json(statement) for statement in outcome.statements[:MAX_LISTED_ROWS]]


def replay_json(name: str, trial: Trial) -> dict[str, Json]:
    outcome = trial.outcome
    facts = {"reply": reply_json(outcome), "kept": changes_json(trial.state)}
    return {"trial": name, "trace": trace_json(outcome), **facts}


def reply_json(outcome: Outcome) -> dict[str, Json]:
    if outcome.raised:
        raised = outcome.raised
        return {"raised": raised.names[0], "message": raised.text, "at": raised.line}
    if outcome.ended == "returned":
        return {"returned": outcome.reply}
    return {"ended": outcome.ended, "exit_status": outcome.exit_status}


def suite_hint(outcome: Outcome) -> str | None:
    text = outcome.raised.text if outcome.raised else ""
    return next((hint for pattern, hint in SUITE_HINTS.items() if re.search(pattern, text)), None)


def expected_reply_json(case: Case) -> dict[str, Json] | None:
    if case.raises:
        return {"raised": case.raises}
    return None if case.response is ANY_REPLY else {"returned": case.response}


def rows_json(listing: Listing) -> Json:
    """The rows, or their count if there are too many to list."""
    if listing.total > MAX_LISTED_ROWS:
        return {"count": listing.total}
    return [json.loads(row) for row in listing.rows]


def tables_json(tables: Mapping[str, Listing]) -> dict[str, Json]:
    return {name: rows_json(listing) for name, listing in tables.items()}


def changes_json(state: State, beyond: State | None = None) -> dict[str, Json]:
    """A state's changes, less those that `beyond` has too."""
    described = {}
    for name, change in state.changes.items():
        other = beyond.changes.get(name) if beyond else None
        if other and other.digest == change.digest:
            continue
        removed, added = _beyond(change, other) if other else (change.removed, change.added)
        if removed.total or added.total:
            described[name] = {
                "columns": list(change.table.columns),
                "key": list(change.table.primary_key),
                "removed": rows_json(removed),
                "added": rows_json(added),
            }
    return described


def _beyond(change: Change, other: Change) -> tuple[Listing, Listing]:
    def less(whole: Listing, part: Listing) -> Listing:
        if whole.total > MAX_LISTED_ROWS:
            return whole
        rows = tuple((Counter(whole.rows) - Counter(part.rows)).elements())
        return Listing(len(rows), rows)

    return less(change.removed, other.removed), less(change.added, other.added)


def accept_known(results: Sequence[Result], suite: Suite, gate: str, replaying: bool) -> None:
    """Mark the known findings. An entry that no longer matches is a finding itself."""
    every_pair_ran = len(results) == len(suite.cases) and all(r.gate == "races" for r in results)

    def could_have_matched(entry: Known, result: Result) -> bool:
        reached = GATES.index(result.gate) >= GATES.index(entry.gate) and not result.inconclusive
        return reached and not replaying and (entry.gate != "races" or every_pair_ran)

    for result in results:
        stopped = bool(result.findings) and result.gate != gate
        for entry in (entry for entry in suite.known if entry.case == result.case.id):
            matches = [finding for finding in result.findings if finding["verdict"] == entry.verdict]
            for finding in matches:
                finding["known"] = entry.reason
            if not matches and could_have_matched(entry, result):
                message = f'the known {entry.verdict} finding is gone; remove its entry from "known"'
                result.add("stale-known", trial_name(result.case.id, "clean"), message)
        if stopped and result.status != "failed":
            result.doubt(
                f"a known finding stopped this case short of the {gate} gate; "
                f"fix it, or run this case with --gate {result.gate}"
            )


def document(
    suite: Suite, gate: str, results: Sequence[Result], tables: Mapping[str, list[Table]], notes: list[str]
) -> dict[str, Json]:
    statuses = Counter(result.status for result in results)
    masked = [f"{name}.{t.columns[n]}" for name in tables for t in tables[name] for n in t.masked]
    return {
        "format": FORMAT,
        "implementation": suite.program.function.label,
        "gate": gate,
        **{status: statuses[status] for status in ("passed", "failed", "inconclusive")},
        "trials": sum(result.trials for result in results),
        "masked": sorted({*masked, *suite.volatile}),
        "ignored": list(suite.ignore),
        "notes": list(dict.fromkeys(notes + [note for result in results for note in result.notes])),
        "cases": [_case_json(result) for result in results],
    }


def _case_json(result: Result) -> dict[str, Json]:
    case, (outcome, state, reopened, _) = result.case, result.clean
    seen = outcome.observation
    return {
        "id": case.id,
        "kind": "positive" if case.positive else "negative",
        "status": result.status,
        "gate": result.gate,
        "trials": result.trials,
        "request": case.request,
        "seam": case.seam,
        "reply": reply_json(outcome),
        "connection": seen and seen.settings,
        "same_connection": seen and tables_json(seen.rows),
        "in_transaction": seen.in_transaction if seen else outcome.left_open,
        "reopened": tables_json(reopened),
        "changes": changes_json(state),
        "statements": outcome.statement_count,
        "trace": trace_json(outcome),
        "findings": result.findings,
        "inconclusive": result.inconclusive,
        **result.extras,
    }


def dumps(value: Json, indent: str = "") -> str:
    """JSON in which whatever fits on a line stays on one, so that rows read as rows."""
    flat = json.dumps(value)
    if len(indent) + len(flat) <= JSON_WIDTH or not isinstance(value, (dict, list)) or not value:
        return flat
    inner = indent + "  "
    if isinstance(value, dict):
        members = [f"{json.dumps(key)}: {dumps(item, inner)}" for key, item in value.items()]
    else:
        members = [dumps(item, inner) for item in value]
    return f"{flat[0]}\n{inner}" + f",\n{inner}".join(members) + f"\n{indent}{flat[-1]}"
