"""Judge a clean run at the response and effects gates, against the reply and the rows that are expected."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from effectgate.judge import blame, escapes
from effectgate.judge.blame import paste_volatile
from effectgate.model import errors, history
from effectgate.model.case import ANY_REPLY, Case, Expected, Literals
from effectgate.model.finding import MEANINGS, Finding, Judgement, Mismatch
from effectgate.model.outcome import Ending, Outcome, is_http, same
from effectgate.model.policy import Extent, Policy
from effectgate.model.state import UNCHANGED, Change, Listing, Part, Row, Table
from effectgate.model.statement import Statement
from effectgate.model.trial import Clean, Start, Trial
from effectgate.model.verdicts import Gate, Verdict
from effectgate.model.words import Clock, blurred, words_in

# Exceptions that more often come from the suite than from the code.
SUITE_HINTS = {
    r"PathLike.*Connection": 'If the function takes a path, set "receives": "path".',
    r"'str' object has no attribute '(execute|cursor)": 'If it takes a connection, remove "receives".',
    r"no such table": 'Check that "setup" creates it, and that "database" is the file that the code opens.',
}
ASKS_FOR_A_LOGIN = (302, 401, 403)
WRONG_START = 'the setup does not give the suite\'s "start"'
REJECTED_BUT_KEPT = "a rejected call must change nothing"
NEVER_COMMITTED = "the reply claims success, and a write was never committed"
NEGATIVE_HINT = 'A case that must be rejected needs "kind": "negative".'
UNSTATED_SUCCESS_HINT = 'If that is meant, state its "response", or make the case positive with "state": {}.'
MIN_HINTED_LENGTH = 10  # of a word that may be a time or a token; a shorter one is more often an amount

Rows = Sequence[Row]
Shapes = Mapping[Part, Table]
Mismatches = Mapping[str, Mismatch]


def judge_response(case: Case, trial: Trial, policy: Policy, start: Start) -> Judgement:
    """From the expected start, is the reply exactly the expected one?"""
    name, judgement = Clean(case.id), Judgement(Gate.RESPONSE, trials=1, notes=trial.state.notes)
    if doubt := blame.unjudgeable(trial.outcome, trial.state):
        return judgement._replace(doubts=[doubt.at(Gate.RESPONSE, name)])
    before = trial._replace(state=UNCHANGED, reopened=start.rows)
    if wrong := mismatches(policy.start, before, start.tables):
        finding = Finding(Gate.RESPONSE, Verdict.WRONG_STATE, name, WRONG_START)
        return judgement._replace(findings=[with_mismatches(finding, wrong, start.tables, policy)])
    if _is_expected(trial.outcome, case):
        is_success = policy.success and trial.outcome.reading.claims_success
        if case.positive or case.states_its_reply or not is_success:
            return judgement
        finding = _finding(case, trial, Verdict.WRONG_RESPONSE)
        return judgement._replace(findings=[finding._replace(gate=Gate.RESPONSE, hint=UNSTATED_SUCCESS_HINT)])
    text = trial.outcome.raised.text if trial.outcome.raised else ""
    hint = next((hint for pattern, hint in SUITE_HINTS.items() if re.search(pattern, text)), None)
    finding = _finding(case, trial, Verdict.WRONG_RESPONSE, "the reply is not the expected one")
    finding = finding._replace(gate=Gate.RESPONSE, expected_by=case, hint=hint)
    return judgement._replace(findings=[finding])


def _is_expected(outcome: Outcome, case: Case) -> bool:
    if case.expects is Expected.EITHER:
        return True
    if case.raises:
        return outcome.raised is not None and case.raises in outcome.raised.names
    return outcome.ended is Ending.RETURNED and has_the_literal_reply(outcome, case)


def has_the_literal_reply(outcome: Outcome, case: Case) -> bool:
    return case.response is ANY_REPLY or same(outcome.reply, case.response)


def judge_effects(case: Case, trial: Trial, policy: Policy, start: Start, work: escapes.Work) -> Judgement:
    """Does a new connection find exactly the expected rows, with nothing left open?"""
    if doubt := _doubt_about_late_work(trial.outcome, policy):
        return Judgement(Gate.EFFECTS, doubts=[doubt.at(Gate.EFFECTS, Clean(case.id))])
    found = list(_wrong_effects(case, trial, policy, start))
    findings = [finding for finding in found if not policy.only_counts(finding.verdict, trial.outcome)]
    counted = frozenset(str(finding.verdict) for finding in found if finding not in findings)
    counted |= {"first-use"} if _is_a_first_use(case, trial, policy) else set()
    if escaped := work.escaped(history.Run.of(trial), case, history.Run.of(trial)):
        left, hint = blame.evidence(trial, escaped=escaped), blame.escape_hint(escaped, trial.state)
        finding = _finding(case, trial, Verdict.ESCAPED)
        findings.append(finding._replace(evidence=left, extent=Extent(escaped), hint=hint))
    if case.positive and not findings and trial.outcome.reading.claims_success is False:
        hint = f'The suite\'s "success" is {json.dumps(policy.success)}.' if policy.success else NEGATIVE_HINT
        findings.append(_finding(case, trial, Verdict.APPLIED)._replace(hint=hint))
    running = ", ".join(trial.outcome.still_running)
    # Under watch, a test client's own threads would put this note on nearly every run.
    notes = [f"still running when {case.id} replied: {running}"] if running and not case.is_watched else []
    dropped = trial.outcome.dropped_a_transaction
    return Judgement(Gate.EFFECTS, 0, findings, notes=notes, dropped_a_transaction=dropped, counted=counted)


def _doubt_about_late_work(outcome: Outcome, policy: Policy) -> errors.Doubt | None:
    for late in outcome.late_statements:
        if late.outside or (late.on_disk and late.writes.difference(policy.ignore)):
            where = late.place.shown() or "a line of a library"
            facts = ", ".join(outcome.still_running), where, late.outside
            return errors.Doubt(errors.Cause.LATE_CALL if late.outside else errors.Cause.LATE_WRITE, facts)
    return None


def _wrong_effects(case: Case, trial: Trial, policy: Policy, start: Start) -> Iterator[Finding]:
    def wrong_state(message: str) -> Finding:
        return _finding(case, trial, Verdict.WRONG_STATE, message)

    state = trial.state
    if trial.outcome.left_open:
        yield _finding(case, trial, Verdict.LEFT_OPEN)
    if state.damage:
        yield _finding(case, trial, Verdict.CORRUPT)
    elif case.state is not None:
        shapes = {**start.tables, **state.tables}
        unlisted = [str(part) for part in state.changes if part.name_in_a_suite not in case.state]
        if wrong := mismatches(case.state, trial, shapes, rejected=not case.positive):
            finding = wrong_state("the reopened rows are not the expected ones")
            yield with_mismatches(finding, wrong, shapes, policy)
        elif unlisted:
            yield wrong_state(f'{", ".join(unlisted)} changed, and "state" does not list it')
    elif state.changes and not case.positive and not _is_a_first_use(case, trial, policy):
        finding = wrong_state("a negative case must change nothing")
        yield _showing(finding, REJECTED_BUT_KEPT, blame.kept_writes(trial)) if case.is_watched else finding
    elif case.expects is Expected.EITHER and case.positive and (dropped := _never_committed(trial, policy)):
        finding = _finding(case, trial, Verdict.LOST)
        missing = frozenset(table for write in dropped for table in write.writes)
        yield _showing(finding, NEVER_COMMITTED, dropped)._replace(extent=Extent(state.changed, missing))
    elif case.expects is Expected.ACCEPTED and not state.changes:
        hint = _why_unchanged(trial.outcome)
        yield wrong_state("a positive case must change something")._replace(hint=hint)


def _is_a_first_use(case: Case, trial: Trial, policy: Policy) -> bool:
    return policy.excuses_first_use and not case.positive and trial.state.has_only_new_tables


def _never_committed(trial: Trial, policy: Policy) -> list[Statement]:
    """The rows that were changed after the last commit that kept anything, and dropped without an error."""
    statements, commits = trial.outcome.statements, blame.commits_to_blame(trial)
    if any(statement.error for statement in statements):
        return []
    dropped: list[Statement] = []
    for statement in statements:
        is_late = not commits or statement.number > commits[-1].number
        if is_late and statement.has_changed_rows and statement.on_disk:
            dropped += [statement] if statement.writes.difference(policy.ignore) else []
        dropped = [write for write in dropped if not write.writes & statement.commits]
    return dropped


def _showing(finding: Finding, message: str, writes: Sequence[Statement]) -> Finding:
    """Add the first write, since a commit that a framework makes has no line of the user's."""
    assert finding.evidence
    left = finding.evidence._replace(written=next(iter(writes), None))
    return finding._replace(message=message, evidence=left)


def _why_unchanged(outcome: Outcome) -> str:
    value, claims_success = outcome.reading
    if is_http(value) and value["status_code"] in ASKS_FOR_A_LOGIN:
        return 'If the request needs a login, let "before" log in and return the client.'
    if claims_success is False:
        return NEGATIVE_HINT
    if any(statement.writes for statement in outcome.statements):
        return "It ran a write. Look for a missing commit, or a WHERE that matches no row."
    return 'If the call is meant to change nothing, give the case a "state" or "kind": "negative".'


def _finding(case: Case, trial: Trial, verdict: Verdict, message: str = "") -> Finding:
    message = message or MEANINGS[verdict]
    finding = Finding(Gate.EFFECTS, verdict, Clean(case.id), message, blame.evidence(trial))
    return finding._replace(hint=blame.setup_hint(trial.state), extent=Extent(trial.state.changed))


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
