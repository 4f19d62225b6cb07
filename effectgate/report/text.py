"""A suite's report as text. endpoints.py has that of watch."""

import json
import re
import shlex
import sys
from collections import Counter
from collections.abc import Iterator, Sequence

from effectgate.judge import blame, escapes
from effectgate.model import errors, history
from effectgate.model.finding import Evidence, Finding, GridRow, Overlap, Replay, Report, Result
from effectgate.model.state import MAX_LISTED_ROWS, shortened
from effectgate.model.statement import MAX_LINES, Statement
from effectgate.model.trial import CALLERS
from effectgate.model.verdicts import Gate, Status, Verdict
from effectgate.report import advice, phrases
from effectgate.report.phrases import block, counted, field

SQL_WIDTH = 76
GRID_SQL_WIDTH = 48
MAX_FINDINGS = 3
MAX_GRID_ROWS = 40
MARKS: dict[object, str] = {None: "-", Status.PASSED: ".", Status.INCONCLUSIVE: "?"}

Lines = Iterator[str]
Command = Sequence[str]  # the words that start this run again, without the choice of trials


def report_lines(report: Report, command: Command) -> Lines:
    yield from phrases.spaced(list(case_lines(result, command)) for result in report.results)
    yield from footnotes(report)
    counts = ", ".join(f"{report.cases_that(status)} {status}" for status in Status)
    yield f"{title(report)}: {counts} ({counted(report.trials, 'trial')})"


def title(report: Report) -> str:
    left_out = f" without {', '.join(report.left_out)}" if report.left_out else ""
    return f"{report.implementation}, {report.gate} gate{left_out}"


def flag(name: str, value: str) -> list[str]:
    return [f"--{name}={value}"] if value.startswith("-") else [f"--{name}", value]


def footnotes(report: Report) -> Lines:
    lists = {"masked": report.masked, "ignored": report.ignored, "faults left out": report.left_out}
    yield from (f"{label}: {', '.join(names)}" for label, names in lists.items() if names)
    yield from (f"note: {note}" for note in report.notes)


def case_lines(result: Result, command: Command) -> Lines:
    judgement, findings = result.judgement, result.judgement.findings
    # New findings come first, the worst at the top. At least one finding of each verdict is shown.
    ranked = sorted(findings, key=lambda finding: finding.known is not None)
    firsts = {finding.verdict: finding for finding in reversed(ranked)}
    shown = [each for n, each in enumerate(ranked) if n < MAX_FINDINGS or each is firsts[each.verdict]]
    for index, finding in enumerate(shown):
        if index:
            yield ""
        yield from _finding(result, finding, command)
    if rest := len(ranked) - len(shown):
        yield f"  ... and {counted(rest, 'more finding')}, which --json lists"
    if judgement.grid and result.status is Status.FAILED:
        yield ""
        yield from _grid(judgement.grid)
    for doubt in judgement.doubts:
        yield f"INCONCLUSIVE  {result.case.id}: {advice.reason_for(doubt, result.case)}"
        if doubt.trial:
            yield _replay_line(command, doubt)
    if not findings and not judgement.doubts:
        yield f"pass  {result.case.id}  {covered(result)}"
    if judgement.replay:
        yield from _replay(judgement.replay, has_findings=bool(findings))
    else:
        yield from phrases.explanation(*result.explanation, is_whole=False)


def covered(result: Result) -> str:
    """Say what a passing call did. It may only have been redirected to a login page, say."""
    outcome, changed = result.clean.outcome, ", ".join(sorted(result.clean.state.changed))
    facts = [phrases.brief_reply(outcome), counted(outcome.sql_count, "statement")]
    if called := dict.fromkeys(str(call.outside) for call in outcome.outside_calls):
        facts.append(f"called {shortened(', '.join(called))}")
    facts.append(f"changed {shortened(changed or 'nothing')}")
    if result.judgement.dropped_a_transaction:
        facts.append('dropped a connection in a transaction (if yours lives on, open it in "before")')
    return "; ".join(facts)


def _finding(result: Result, finding: Finding, command: Command) -> Lines:
    heading = f"{'KNOWN' if finding.known else 'FAIL'}  {result.case.id}: {finding.verdict}"
    if (faults := finding.faults) and not result.judgement.replay:
        columns = ", ".join(dict.fromkeys(faults))
        heading += f", in {len(faults)} of {result.judgement.trials} trials ({columns})"
    yield heading
    if finding.known:
        yield field("accepted", finding.known)
    if left := finding.evidence:
        yield from _blame(left)
    if finding.expected_by:
        yield field("expected", phrases.expected_reply(finding.expected_by))
    for name, (expected, found) in (finding.tables or {}).items():
        yield field("expected", f"{name}  {phrases.rows(expected, found)}")
        yield field("found", f"{name}  {phrases.rows(found, expected) if found else 'no such table'}")
    if left:
        yield from (field("kept", line) for line in phrases.changes(left.kept))
        yield from (field("missing", line) for line in phrases.changes(left.missing))
        yield from (field("damage", line) for line in left.damage)
    if finding.overlap:
        yield from _overlap(finding.overlap)
    yield field("problem", finding.message)
    if finding.hint:
        yield field("hint", finding.hint)
    if finding.verdict is not Verdict.STALE_KNOWN:
        yield _replay_line(command, finding)
    if finding.entry:
        yield field("accept", json.dumps(finding.entry.as_written("case"), ensure_ascii=False))


def _blame(left: Evidence) -> Lines:
    yield from _statements(left.steps)
    yield field("reply", "lost on its way: " * left.is_unheard + phrases.reply(left.outcome))
    if left.resend:
        yield field("repeat", "the same request, in a new process:")
        yield from _blame(left.resend)


def _overlap(overlap: Overlap) -> Lines:
    name, play = overlap.name, overlap.play
    yield field("callers", f"A is {name.case}, B is {name.partner}")
    steps = [(CALLERS[caller], s) for caller, s in play.steps if s and not s.is_inner_row]
    yield from _statements(steps, transcript=True)
    yield from _run("got", play.run)
    for order, run in overlap.serial:
        yield from _run(" then ".join(order), run)


def _run(label: str, run: history.Run) -> Lines:
    lines = [f"{name}: {phrases.reply(outcome)}" for name, outcome in zip(CALLERS, run.outcomes) if outcome]
    calls = Counter(call.outside for outcome in run.outcomes if outcome for call in outcome.outside_calls)
    lines += [f"{name}  called {counted(times, 'time')}" for name, times in calls.items()]
    yield from block(label, lines + (list(phrases.changes(run.state.changes)) or ["nothing changed"]))


def _replay(replay: Replay | Overlap, has_findings: bool) -> Lines:
    """The transcript for --only, without what a finding has already shown."""
    if isinstance(replay, Replay):
        yield f"TRIAL {replay.name}"
        yield from _transcript(replay, has_findings)
        if resend := replay.trial.resend:
            yield f"REPEAT after {replay.name}"
            yield from _transcript(blame.replay_of(replay.name, resend), has_findings)
    elif not has_findings:
        yield f"TRIAL {replay.name}"
        yield from _overlap(replay)


def _transcript(replay: Replay, has_findings: bool) -> Lines:
    outcome, state = replay.trial.outcome, replay.trial.state
    steps = escapes.steps_of(outcome, state.lost_files)[:MAX_LISTED_ROWS]
    yield from _statements([("", step) for step in steps], transcript=True)
    if not has_findings:
        yield field("reply", phrases.reply(outcome))
        yield from (field("kept", line) for line in phrases.changes(state.changes))
    for index, commit in enumerate(replay.committed):
        if commit.place not in [earlier.place for earlier in replay.committed[:index]]:
            yield from block(f"stack #{commit.number}", commit.place.stack)
    yield from phrases.explanation(outcome.traceback, outcome.printed, is_whole=True)


def _replay_line(command: Command, about: Finding | errors.Doubt) -> str:
    gate = flag("gate", str(about.gate)) if about.gate is Gate.RESPONSE else []
    return replay_line([*command, *gate, *flag("only", str(about.trial))])


def replay_line(words: Command) -> str:
    return field("replay", " ".join(map(_quote_for_cmd if sys.platform == "win32" else shlex.quote, words)))


def _quote_for_cmd(word: str) -> str:
    """list2cmdline won't do: it leaves & and | bare, and cmd.exe does not know how it escapes a quote."""
    if re.fullmatch(r"[\w./\\:%=-]+", word):
        return word
    return '"' + re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", word) + '"'


def _sql(statement: Statement, width: int = SQL_WIDTH) -> str:
    return shortened(" ".join(statement.sql.split()), width)


def _statements(steps: Sequence[tuple[str, Statement]], transcript: bool = False) -> Lines:
    width = max((len(_sql(statement)) for _, statement in steps), default=0)
    digits = max((len(str(statement.number)) for _, statement in steps), default=0)
    for index, (label, statement) in enumerate(steps):
        mark = ("| " if statement.in_transaction else "  ") * transcript
        where = statement.place.shown(MAX_LINES if label == "escaped" or not (transcript or index) else 1)
        number = f"#{statement.number}" if statement.number else ""
        line = f"{number:<{digits + 1}}  {mark}{_sql(statement):<{width}}  {where}"
        yield field(label, line.rstrip())
        if statement.error and (transcript or label == "failed"):
            yield field("", f"{'':{digits + 3 + len(mark)}}{shortened(statement.error)}")


def _grid(rows: Sequence[GridRow]) -> Lines:
    def cells(row: GridRow) -> list[str]:
        return [MARKS.get(mark, str(mark)) for mark in row.marks.values()]

    columns = list(rows[0].marks)
    widths = [max(len(name), *(len(cells(row)[n]) for row in rows)) for n, name in enumerate(columns)]

    def line(number: object, marks: Sequence[str], rest: str) -> str:
        return f"  {number:>3}  {'  '.join(map(str.ljust, marks, widths))}  {rest}".rstrip()

    yield line("#", columns, "(. passed, - does not apply, | in a transaction, * commits)")
    width = max(len(_sql(row.statement, GRID_SQL_WIDTH)) for row in rows)
    last = 0
    for index, row in enumerate(rows):
        neighbours = rows[max(index - 1, 0) : index + 2]
        repeats = len(neighbours) == 3 and all(other.marks == row.marks for other in neighbours)
        if repeats and len(rows) > MAX_GRID_ROWS:
            continue
        statement = row.statement
        if statement.number > last + 1:
            yield "  ..."
        last = statement.number
        mark = "*" if statement.commits else "|" if statement.in_transaction else " "
        sql, where = _sql(statement, GRID_SQL_WIDTH), statement.place.innermost
        yield line(statement.number, cells(row), f"{mark} {sql:<{width}}  {where}")
