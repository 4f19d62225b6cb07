"""Watch's report as text: one block for each endpoint and verdict, and counts for the rest."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from effectgate.model.finding import CallCounts, Finding, Report, Result
from effectgate.model.outcome import is_exit, is_http
from effectgate.model.state import shortened
from effectgate.model.statement import Statement
from effectgate.model.verdicts import Gate, Status, Verdict
from effectgate.report import advice, phrases
from effectgate.report.phrases import block, counted, field, printable
from effectgate.report.text import covered, footnotes, replay_line, title

WIDTH = 160
VALUE_WIDTH = WIDTH - len(field("", ""))
SQL_WIDTH, MIN_SQL_WIDTH = 64, 30
MAX_TABLES = 3
WORST_FIRST = (Status.FAILED, Status.INCONCLUSIVE, Status.PASSED)
ACCEPT_HINT = "If a finding is meant or must wait, --accept records it. --ignore leaves out a table."

Lines = Iterator[str]
Shown = Sequence[tuple[Finding, Result]]  # of one endpoint and verdict


def report_lines(report: Report, is_verbose: bool) -> Lines:
    assert report.calls
    yield from phrases.spaced(blocks(report.results, is_verbose))
    for line in footnotes(report if is_verbose else report._replace(masked=())):
        yield from _wrapped(line)
    for line in _counts(report, report.calls, is_verbose):
        yield from _wrapped(line)


def blocks(results: Sequence[Result], is_verbose: bool) -> Iterator[list[str]]:
    """The worst come first. A finding that needs no fault is worse than any that needs one."""
    found = [(finding, result) for result in results for finding in result.judgement.findings]
    found.sort(key=lambda p: (bool(p[0].known), p[0].gate is Gate.FAULTS, p[0].rank, p[1].case.known_as))
    groups: dict[object, list[tuple[Finding, Result]]] = {}
    for finding, result in found:
        if is_verbose or finding.entry:  # no entry accepted it before this run
            key = result.case.known_as, finding.verdict, finding.known
            groups.setdefault(key, []).append((finding, result))
    yield from (list(_finding(group)) for group in groups.values())
    doubts = {(r.case.known_as, d.word): (d, r.case) for r in results[::-1] for d in r.judgement.doubts[::-1]}
    for (endpoint, word), (doubt, case) in sorted(doubts.items()):
        if is_verbose or not doubt.known:
            why = textwrap.wrap(printable(advice.reason_for(doubt, case)), VALUE_WIDTH, max_lines=4)
            heading = _clipped(f"{'KNOWN' if doubt.known else 'INCONCLUSIVE'}  {endpoint}: {word}")
            yield [heading, *block("why", why), replay_line(case.origin.command)]
    for result in results if is_verbose else ():
        if not result.judgement.findings and not result.judgement.doubts:
            yield [_clipped(f"pass  {result.case.known_as}  {covered(result)}; in {result.case.origin.test}")]


def _finding(group: Shown) -> Lines:
    # The earliest commit is shown, since that is the easiest to follow.
    group = sorted(group, key=lambda p: [c.number for c in p[0].evidence.committed] if p[0].evidence else [])
    (finding, result), left = group[0], group[0][0].evidence
    assert left
    commits = {c.place.route: c for each, _ in group if each.evidence for c in each.evidence.committed}
    heading = f"{'KNOWN' if finding.known else 'FAIL'}  {result.case.known_as}: {finding.verdict}"
    has_several = len(commits) > 1 and finding.verdict is not Verdict.APPLIED
    heading += f", at {len(commits)} commits" if has_several else ""
    lines = [heading + ", with no fault" * (finding.gate is not Gate.FAULTS)]
    lines += [field("accepted", finding.known)] if finding.known and not finding.entry else []
    steps = [("wrote", left.written)] if left.written and left.written not in left.committed else []
    rows = [("fix", *advice.fix_for(finding, [each for _, each in group]))]
    rows += [(label, *_sql_and_place(step)) for label, step in (*steps, *left.steps)]
    width = max(len(text) for _, text, _ in rows)
    for label, text, where in rows:
        lines.append(field(label, f"{text:<{min(width, VALUE_WIDTH - 2 - len(where))}}  {where}".rstrip()))
    outcome = left.outcome
    is_plain = (is_http(outcome.reading.value) or is_exit(outcome.reading.value)) and not outcome.raised
    reply = phrases.brief_reply(outcome) if is_plain else phrases.reply(outcome)
    error = left.failed.error if left.failed and not outcome.raised else None
    lines.append(field("reply", f"{reply}, after {error}" if error else reply))
    for label, changes in (("kept", left.kept), ("missing", left.missing)):
        lines += block(label, _first_few(list(phrases.changes(changes, in_brief=True))))
    lines += block("damage", left.damage[:MAX_TABLES])
    others = dict.fromkeys(commit.place.shown(2) for commit in list(commits.values())[1:] if has_several)
    lines += block("also", textwrap.wrap(", ".join(others), VALUE_WIDTH, max_lines=2, placeholder=" ..."))
    yield from map(_clipped, lines)
    yield replay_line(result.case.origin.command)


def _sql_and_place(statement: Statement) -> tuple[str, str]:
    place = statement.place
    is_too_long = len(place.shown(2)) > VALUE_WIDTH - 2 - MIN_SQL_WIDTH
    where = place.innermost if is_too_long else place.shown(2)
    room = max(min(SQL_WIDTH, VALUE_WIDTH - 2 - len(where)), MIN_SQL_WIDTH)
    return shortened(" ".join(statement.sql.split()), room), where


def _first_few(tables: list[str]) -> list[str]:
    rest = ", ".join(line.partition("  ")[0] for line in tables[MAX_TABLES - 1 :])
    return tables if len(tables) <= MAX_TABLES else [*tables[: MAX_TABLES - 1], f"and in {rest}"]


def _counts(report: Report, calls: CallCounts, is_verbose: bool) -> Lines:
    for word, endpoints in calls.counted.items():
        yield f"only counted as {word}, since {advice.COUNTED[word]}: {', '.join(map(_unbroken, endpoints))}"
    if calls.writers:
        flags = " ".join(_unbroken(f"--function {name}") for name in calls.writers)
        yield f"not checked, since they wrote outside any call; to check them, add: {flags}"
    fates = {"swept": calls.swept, "skipped as repeats": calls.repeats, "wrote nothing": calls.wrote_nothing}
    if unswept := calls.calls - sum(fates.values()):
        fates["could not be swept"] = unswept
    yield f"{counted(calls.calls, 'call')}: {_tally(fates)}"
    judgements = [result.judgement for result in report.results]
    known = sum(bool(each.known) for j in judgements for some in (j.findings, j.doubts) for each in some)
    if not is_verbose and (listed := _tally({"known": known, "masked": len(report.masked)}, zeros=False)):
        yield f"{listed}; --verbose lists them, and the calls that passed"
    if causes := advice.causes_in(report):
        yield f"inconclusive, by cause: {_tally(causes)}"
    if calls.doubt:
        yield f"INCONCLUSIVE  {calls.doubt}"
    worst = Counter(min((r.status for r in its), key=WORST_FIRST.index) for its in report.tests.values())
    if worst.keys() - {Status.PASSED}:
        yield ACCEPT_HINT
    size = f"{counted(len(report.tests), 'endpoint')}, {counted(report.trials, 'trial')}"
    outside = f"; {counted(len(calls.writers), 'function')} wrote outside any call" if calls.writers else ""
    yield f"{title(report)}: {_tally({str(s): worst[s] for s in Status})} ({size}){outside}"


def _tally(counts: Mapping[str, int], zeros: bool = True) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count or zeros)


def _clipped(line: str) -> str:
    return shortened(printable(line), WIDTH)


def _unbroken(words: str) -> str:
    return words.replace(" ", "\N{NO-BREAK SPACE}")


def _wrapped(line: str) -> Iterable[str]:
    lines = textwrap.wrap(line, WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
    return (each.replace("\N{NO-BREAK SPACE}", " ") for each in lines)
