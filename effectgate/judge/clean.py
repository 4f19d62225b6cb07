"""Judge a clean run: the response gate, and the effects gate."""

import json
import re
from collections.abc import Iterator

from effectgate.judge.blame import escape_hint, evidence, setup_hint, unjudgeable
from effectgate.judge.escapes import Work
from effectgate.judge.literals import mismatches, with_mismatches
from effectgate.model.case import ANY_REPLY, Case
from effectgate.model.finding import MEANINGS, Doubt, Finding, Judgement
from effectgate.model.history import Run
from effectgate.model.outcome import Ending, Outcome, is_http, same
from effectgate.model.policy import Extent
from effectgate.model.program import Function
from effectgate.model.trial import Clean, Start, Trial
from effectgate.model.verdicts import Gate, Verdict
from effectgate.suite.reader import Suite

# Exceptions that more often come from the suite than from the code.
SUITE_HINTS = {
    r"PathLike.*Connection": 'If the function takes a path, set "receives": "path".',
    r"'str' object has no attribute '(execute|cursor)": 'If it takes a connection, remove "receives".',
    r"no such table": 'Check that "setup" creates it, and that "database" is the file that the code opens.',
}
ASKS_FOR_A_LOGIN = (302, 401, 403)
NEGATIVE_HINT = 'A case that must be rejected needs "kind": "negative".'
UNSTATED_SUCCESS_HINT = 'If that is meant, state its "response", or make the case positive with "state": {}.'


def judge_response(case: Case, trial: Trial, suite: Suite, start: Start) -> Judgement:
    """From the expected start, is the reply exactly the expected one?"""
    name, judgement = Clean(case.id), Judgement(Gate.RESPONSE, trials=1, notes=trial.state.notes)
    if reason := unjudgeable(trial.outcome, trial.state):
        return judgement._replace(doubts=[Doubt(Gate.RESPONSE, reason, name)])
    if wrong := mismatches(suite.start, start.rows, start.tables, {}, trial.clock):
        finding = Finding(
            Gate.RESPONSE, Verdict.WRONG_STATE, name, 'the setup does not give the suite\'s "start"'
        )
        return judgement._replace(findings=[with_mismatches(finding, wrong, start.tables, suite)])
    if _is_expected(trial.outcome, case):
        is_success = suite.program.success and trial.outcome.reading.claims_success
        if case.positive or case.states_its_reply or not is_success:
            return judgement
        finding = _finding(case, trial, Verdict.WRONG_RESPONSE)
        return judgement._replace(findings=[finding._replace(gate=Gate.RESPONSE, hint=UNSTATED_SUCCESS_HINT)])
    text = trial.outcome.raised.text if trial.outcome.raised else ""
    finding = Finding(
        Gate.RESPONSE,
        Verdict.WRONG_RESPONSE,
        name,
        "the reply is not the expected one",
        evidence(trial),
        expected_by=case,
        extent=Extent(trial.state.changed),
        hint=next((hint for pattern, hint in SUITE_HINTS.items() if re.search(pattern, text)), None),
    )
    return judgement._replace(findings=[finding])


def _is_expected(outcome: Outcome, case: Case) -> bool:
    if case.raises:
        return outcome.raised is not None and case.raises in outcome.raised.names
    return outcome.ended is Ending.RETURNED and has_the_literal_reply(outcome, case)


def has_the_literal_reply(outcome: Outcome, case: Case) -> bool:
    return case.response is ANY_REPLY or same(outcome.reply, case.response)


def judge_effects(case: Case, trial: Trial, suite: Suite, start: Start, work: Work) -> Judgement:
    """Does a new connection find exactly the expected rows, with nothing left open?"""
    if doubt := doubt_about_late_work(case, trial, suite):
        return Judgement(Gate.EFFECTS, doubts=[doubt])
    findings = list(_wrong_effects(case, trial, suite, start))
    if escaped := work.escaped(Run.of(trial), case, Run.of(trial)):
        finding = _finding(case, trial, Verdict.ESCAPED)._replace(hint=escape_hint(escaped, trial.state))
        findings.append(finding._replace(evidence=evidence(trial, escaped=escaped), extent=Extent(escaped)))
    if case.positive and not findings and trial.outcome.reading.claims_success is False:
        hint = NEGATIVE_HINT
        if success := suite.program.success:
            stated = success.label if isinstance(success, Function) else success
            hint = f'The suite\'s "success" is {json.dumps(stated)}.'
        findings.append(_finding(case, trial, Verdict.APPLIED)._replace(hint=hint))
    running = ", ".join(trial.outcome.still_running)
    notes = [f"still running when {case.id} replied: {running}"] if running else []
    dropped = trial.outcome.dropped_a_transaction
    return Judgement(Gate.EFFECTS, findings=findings, notes=notes, dropped_a_transaction=dropped)


def doubt_about_late_work(case: Case, trial: Trial, suite: Suite) -> Doubt | None:
    running = ", ".join(trial.outcome.still_running)
    for late in trial.outcome.late_statements:
        if late.outside or (late.on_disk and late.writes.difference(suite.ignore)):
            deed, remedy = "wrote", 'list its table under "ignore"'
            if late.outside:
                deed, remedy = f"called {late.outside}", 'list the function that starts it under "outside"'
            reason = (
                f"{running} {deed} after the reply, at {late.place.shown() or 'a line of a library'}; "
                f"wait for it before replying, or {remedy}"
            )
            return Doubt(Gate.EFFECTS, reason, Clean(case.id))
    return None


def _wrong_effects(case: Case, trial: Trial, suite: Suite, start: Start) -> Iterator[Finding]:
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
        if wrong := mismatches(
            case.state, trial.reopened, shapes, state.changes, trial.clock, rejected=not case.positive
        ):
            finding = wrong_state("the reopened rows are not the expected ones")
            yield with_mismatches(finding, wrong, shapes, suite)
        elif unlisted:
            yield wrong_state(f'{", ".join(unlisted)} changed, and "state" does not list it')
    elif state.changes and not case.positive:
        yield wrong_state("a negative case must change nothing")
    elif case.positive and not state.changes:
        yield wrong_state("a positive case must change something")._replace(
            hint=_why_unchanged(trial.outcome)
        )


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
    finding = Finding(Gate.EFFECTS, verdict, Clean(case.id), message, evidence(trial))
    return finding._replace(hint=setup_hint(trial.state), extent=Extent(trial.state.changed))
