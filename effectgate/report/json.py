"""The report as JSON, in format 1."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from effectgate.judge.blame import replay_of
from effectgate.model import errors, history, state
from effectgate.model.case import ANY_REPLY, Case, Json
from effectgate.model.finding import Evidence, Finding, GridRow, Overlap, Replay, Report, Result
from effectgate.model.outcome import Ending, Outcome, same
from effectgate.model.statement import Statement
from effectgate.model.trial import CALLERS
from effectgate.model.verdicts import Status
from effectgate.report import advice, phrases

FORMAT = 1
WIDTH = 80
MAX_VALUE_LENGTH = 1000

Object = dict[str, Json]


def as_json(report: Report) -> str:
    document: Object = {"format": FORMAT, "implementation": report.implementation, "gate": str(report.gate)}
    document |= {str(status): report.cases_that(status) for status in Status} | {"trials": report.trials}
    document |= {"masked": list(report.masked), "ignored": list(report.ignored), "notes": list(report.notes)}
    document |= _present({"faults_left_out": list(report.left_out)})
    if report.calls:
        document["watch"] = report.calls._asdict() | {"causes": advice.causes_in(report)}
    return _laid_out(document | {"cases": list(map(_case, report.results))})


def is_a_report(path: str) -> bool:
    with open(path, "rb") as file, suppress(ValueError, RecursionError):
        document = json.load(file)
        return isinstance(document, dict) and document.keys() >= {"format", "gate", "passed", "cases"}
    return False


def write_json(path: str, report: Report | None) -> None:
    """Without a report, the file is left empty."""
    Path(path).absolute().parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(f"{as_json(report)}\n" if report else "", encoding="utf-8")


def _laid_out(value: Json, indent: str = "") -> str:
    """Whatever fits on a line stays on one, so that rows read as rows."""
    flat = json.dumps(value)
    if len(indent) + len(flat) <= WIDTH or not isinstance(value, (dict, list)) or not value:
        return flat
    inner = indent + "  "
    if isinstance(value, dict):
        members = [f"{json.dumps(key)}: {_laid_out(item, inner)}" for key, item in value.items()]
    else:
        members = [_laid_out(item, inner) for item in value]
    return f"{flat[0]}\n{inner}" + f",\n{inner}".join(members) + f"\n{indent}{flat[-1]}"


def _present(facts: Object) -> Object:
    return {key: fact for key, fact in facts.items() if fact}


def _case(result: Result) -> Object:
    case, clean, judgement = result
    seen, replay, (traceback, printed) = clean.outcome.observation, judgement.replay, result.explanation
    facts: Object = {"id": case.id, "kind": case.kind, "status": str(result.status)}
    facts |= {"gate": str(judgement.gate), "trials": judgement.trials, "request": case.request}
    facts |= {"seam": case.seam, "reply": _reply(clean.outcome), "connection": seen and seen.settings}
    facts["same_connection"] = seen and _tables(seen.rows)
    facts["in_transaction"] = seen.in_transaction if seen else clean.outcome.left_open
    facts |= {"reopened": _tables(clean.reopened), "changes": _changes(clean.state.changes)}
    facts |= {"statements": clean.outcome.sql_count, "trace": _trace(clean.outcome)}
    facts["findings"] = [_finding(finding, result) for finding in judgement.findings]
    facts["inconclusive"] = [_doubt(doubt, case) for doubt in judgement.doubts]
    more: Object = {"test": case.origin.test, "endpoint": case.origin.endpoint}
    more["command"] = list(case.origin.command)
    more |= {"dropped_a_transaction": judgement.dropped_a_transaction, "traceback": traceback}
    more |= {"printed": "\n".join(phrases.end_of(printed)), "replay": replay and _replay(replay)}
    return facts | _present(more | {"grid": list(map(_grid_row, judgement.grid))})


def _doubt(doubt: errors.Doubt, case: Case) -> Object:
    trial = doubt.trial and str(doubt.trial)
    facts = {"gate": str(doubt.gate), "reason": advice.reason_for(doubt, case), "trial": trial}
    has_a_word = case.is_watched or doubt.cause is errors.Cause.UNCLEAR_REPLY
    return facts | _present({"cause": has_a_word and doubt.word, "known": doubt.known})


def _finding(finding: Finding, result: Result) -> Object:
    left, tables, is_watched = finding.evidence, finding.tables or {}, result.case.is_watched
    facts: Object = {key: str(getattr(finding, key)) for key in ("gate", "verdict", "trial", "message")}
    facts |= {"trials": len(finding.faults), "faults": list(dict.fromkeys(finding.faults))}
    facts |= (_evidence(left) if left else {}) | (_overlap(finding.overlap) if finding.overlap else {})
    facts |= {"hint": finding.hint, **(_steps(killed=left.killed, stopped=left.stopped) if left else {})}
    facts["expected"] = finding.expected_by and _expected_reply(finding.expected_by)
    facts["tables"] = {n: {"expected": _rows(e), "found": f and _rows(f)} for n, (e, f) in tables.items()}
    accept = finding.entry and finding.entry.as_written("endpoint" if is_watched else "case")
    fix = is_watched and "  ".join(advice.fix_for(finding, [result])).strip()
    return _present(facts | {"known": finding.known, "accept": accept, "fix": fix, "also": [*finding.also]})


def _steps(**steps: Statement | None) -> Object:
    return {label: step and _statement(step) for label, step in steps.items()}


def _evidence(left: Evidence) -> Object:
    first = next(iter(left.committed[0].place.lines), None) if left.committed else None
    facts: Object = {"committed_at": first, "committed": list(map(_statement, left.committed))}
    facts |= _steps(written=left.written, opened=left.outcome.opened_by, failed=left.failed)
    facts |= {"reply": _reply(left.outcome), "kept": _changes(left.kept), "missing": _changes(left.missing)}
    facts |= {"damage": list(left.damage), "escaped": list(map(_statement, left.escaped))}
    facts["reply_was_lost"] = left.is_unheard
    facts["repeat"] = left.resend and _present(_evidence(left.resend) | {"kept": None})
    return facts | {"steps": [_statement(step) for _, step in left.steps] if left.escaped else None}


def _overlap(overlap: Overlap) -> Object:
    name, play, serial = overlap
    facts: Object = {"callers": dict(zip(CALLERS, (name.case, name.partner)))}
    facts["preemptions"] = len(play.schedule.preemptions)
    facts["schedule"] = [{"caller": CALLERS[caller], **_statement(s)} for caller, s in play.steps if s]
    return facts | _run(play.run) | _present({"serial": [{"order": o, **_run(run)} for o, run in serial]})


def _run(run: history.Run) -> Object:
    replies = {caller: _reply(outcome) for caller, outcome in zip(CALLERS, run.outcomes) if outcome}
    return {"replies": replies, "kept": _changes(run.state.changes)}


def _replay(replay: Replay | Overlap) -> Object:
    if isinstance(replay, Overlap):
        return {"trial": str(replay.name), **_overlap(replay)}
    outcome, kept = replay.trial.outcome, _changes(replay.trial.state.changes)
    resend = replay.trial.resend
    committed = [_statement(commit) | {"stack": list(commit.place.stack)} for commit in replay.committed]
    facts = {"trial": str(replay.name), "trace": _trace(outcome), "reply": _reply(outcome), "kept": kept}
    more: Object = {"committed": committed, "lost_files": dict(replay.trial.state.lost_files)}
    more |= {"traceback": outcome.traceback, "printed": outcome.printed}
    return facts | _present(more | {"repeat": resend and _replay(replay_of(replay.name, resend))})


def _grid_row(row: GridRow) -> Object:
    marks = {column: "pass" if m is Status.PASSED else m and str(m) for column, m in row.marks.items()}
    return _statement(row.statement) | {"faults": marks}


def _trace(outcome: Outcome) -> list[Object]:
    return [_statement(statement) for statement in outcome.statements[: state.MAX_LISTED_ROWS]]


def _statement(statement: Statement) -> Object:
    facts: Object = {"number": statement.number or None, "sql": statement.sql}
    facts |= _present({"outside": statement.outside, "file": statement.file})
    facts |= {"at": list(statement.place.lines), **_present({"application": [*statement.place.application]})}
    more = {"commits": sorted(statement.commits), "error": statement.error}
    facts |= {"in_transaction": statement.in_transaction, **_present(more)}
    return facts | _present({"rows": _tables(statement.rows or {})})


def _reply(outcome: Outcome) -> Object:
    facts: Object = {}
    if raised := outcome.raised:
        line = next(iter(raised.place.lines), None)
        facts = {"raised": raised.names[0], "message": raised.text, "at": line}
        facts |= _present({"application": next(iter(raised.place.application), None)})
    if outcome.ended is Ending.RETURNED and (not raised or outcome.reply):
        read = outcome.reading.value
        facts |= {"returned": outcome.reply} | ({} if same(read, outcome.reply) else {"read_as": read})
    return facts or {"ended": str(outcome.ended), "exit_status": outcome.exit_status}


def _expected_reply(case: Case) -> Object:
    if case.raises:
        return {"raised": case.raises}
    return {"returned_anything": True} if case.response is ANY_REPLY else {"returned": case.response}


def _changes(changes: Mapping[state.Part, state.Change]) -> Object:
    def as_object(change: state.Change) -> Object:
        shape = {"columns": list(change.table.columns), "key": list(change.table.primary_key)}
        return shape | {"removed": _rows(change.removed), "added": _rows(change.added)}

    return {str(part): as_object(change) for part, change in changes.items()}


def _tables(tables: Mapping[str, state.Listing]) -> Object:
    return {name: _rows(listing) for name, listing in tables.items()}


def _rows(listing: state.Listing) -> Json:
    if listing.total > state.MAX_LISTED_ROWS:
        return {"count": listing.total}
    return [list(map(_cell, row)) for row in listing.rows]


def _cell(cell: state.Cell) -> Json:
    value = cell.value
    if isinstance(value, (str, bytes)) and len(value) > MAX_VALUE_LENGTH:
        value = state.Long.of(value)
    if isinstance(value, state.Long):
        return {cell.type: value.length, "sha256": value.sha256}
    if isinstance(value, float) and math.isinf(value):
        return {"real": str(value)}
    return {"hex": value.hex()} if isinstance(value, bytes) else value
