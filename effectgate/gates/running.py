"""Run a suite's cases through the gates.

The lesson is in the first two functions: one looks at the reply, the other at what is left on disk.
"""

import json
import os
import sys
from collections.abc import Mapping, Sequence

from effectgate import options
from effectgate.judging import claims as replies
from effectgate.report import as_json as results
from effectgate import terminal
from effectgate.judging import faults as verdict
from effectgate.values import GATES, INDEX_SUFFIX, Call, CannotRun, Json, Listing, Table
from effectgate.report.as_json import Result, trial_name
from effectgate.state.observer import encode
from effectgate.suite.reader import ANY_REPLY, Case, Suite, load, misnamed, select
from effectgate.trials.lab import Bench, Lab, listing_limits

PASSED, FINDING, CANNOT_RUN, INCONCLUSIVE, INTERRUPTED = 0, 1, 2, 3, 130
CASES_PER_WORKER = 8  # fewer single calls do not repay another import


def check_response(result: Result, lab: Lab) -> None:
    """The response gate: from the expected start, is the reply exactly the expected one?"""
    case, outcome = result.case, result.clean.outcome
    if case.raises:
        as_expected = outcome.raised is not None and case.raises in outcome.raised.names
    else:
        as_expected = outcome.ended == "returned" and (
            case.response is ANY_REPLY or replies.same(outcome.reply, case.response)
        )
    wrong_start = [
        name
        for name, rows in lab.suite.start.items()
        if not verdict.holds_exactly(rows, lab.start_rows.get(name), lab.tables[name].masked)
    ]
    if wrong_start:
        tables = side_by_side(wrong_start, lab.suite.start, lab.start_rows)
        message = 'the setup does not give the suite\'s "start"'
        result.add("wrong-state", trial_name(case.id, "clean"), message, tables=tables)
    elif not as_expected:
        expected = results.expected_reply_json(case) or {"returned_anything": True}
        hint = results.suite_hint(outcome)
        fail(result, "wrong-response", "the reply is not the expected one", expected=expected, hint=hint)


def check_effects(result: Result, lab: Lab) -> None:
    """The effects gate: does a new connection find exactly the expected rows, with nothing open?"""
    case, (outcome, state, reopened, _) = result.case, result.clean
    if outcome.left_open:
        fail(result, "left-open", verdict.MEANINGS["left-open"])

    if state.damage:
        fail(result, "corrupt", verdict.MEANINGS["corrupt"])
    elif case.state is not None:
        wrong = [name for name in case.state if not table_is_as_expected(result, name, lab)]
        unlisted = [name for name in state.changes if name.removesuffix(INDEX_SUFFIX) not in case.state]
        if wrong:
            tables = side_by_side(wrong, case.state, reopened)
            fail(result, "wrong-state", "the reopened rows are not the expected ones", tables=tables)
        elif unlisted:
            fail(result, "wrong-state", f'{", ".join(unlisted)} changed, and "state" does not list it')
    elif state.changes and not case.positive:
        fail(result, "wrong-state", "a negative case must change nothing")
    elif case.positive and not state.changes:
        hint = 'If the call is meant to change nothing, give the case a "state" or "kind": "negative".'
        if any(statement.writes for statement in outcome.statements):
            hint = "It ran a write. Look for a missing commit, or a WHERE that matches no row."
        fail(result, "wrong-state", "a positive case must change something", hint=hint)

    success = lab.suite.success
    if case.positive and result.goes_on and success and not replies.contains(outcome.reply, success):
        hint = f'The suite\'s "success" is {json.dumps(success)}.'
        fail(result, "applied", verdict.MEANINGS["applied"], hint=hint)


def table_is_as_expected(result: Result, name: str, lab: Lab) -> bool:
    case, (_, state, reopened, _) = result.case, result.clean
    table, change = (lab.tables | state.tables).get(name), state.changes.get(name)
    # No mask may hide what a rejection changed, such as one password hash for another.
    if change and not case.positive and verdict.changes_only_volatile_values(change):
        return False
    return table is not None and verdict.holds_exactly(
        (case.state or {})[name], reopened.get(name), table.masked, change.removed.rows if change else ()
    )


def side_by_side(
    names: Sequence[str], expected: Mapping[str, list[list[object]]], found: Mapping[str, Listing]
) -> Json:
    literal = {n: Listing(len(expected[n]), tuple(map(encode, expected[n]))) for n in names}
    wanted, present = results.tables_json(literal), results.tables_json(found)
    return {name: {"expected": wanted[name], "found": present.get(name)} for name in names}


def fail(result: Result, name: str, message: str, **facts: Json) -> None:
    wreck = results.wreck(result.clean.outcome, result.clean.state)
    result.add(name, trial_name(result.case.id, "clean"), message, **(wreck | facts))


def call_once(bench: Bench, case: Case) -> Result:
    tables = bench.lab.suite.start | (case.state or {})
    call = Call(case.arguments, observed_tables=tuple(tables))
    return Result(case, bench.run(trial_name(case.id, "clean"), call, listing_limits(tables)))


def run_gates(lab: Lab, cases: Sequence[Case], gate: str, only: Sequence[str] = ()) -> Json:
    """Take each case as far as it passes, and return the report as JSON values."""
    suite, gates = lab.suite, GATES[: GATES.index(gate) + 1]
    chosen = lab.map(call_once, cases)
    # Cases that were not selected can still show what success looks like, or create a table.
    needs_examples = "faults" in gates and suite.success is None
    needs_tables = misnamed(suite, tables_seen(lab, chosen))
    ids = {case.id for case in cases}
    helpers = [
        c for c in suite.cases if c.id not in ids and (needs_tables or (needs_examples and c.positive))
    ]
    everyone = chosen + lab.map(call_once, helpers)

    for result in everyone:
        if reason := results.unjudgeable(result.clean.outcome, result.clean.state, lab.timeout):
            result.doubt(reason, trial_name(result.case.id, "clean"))
        else:
            check_response(result, lab)
    examples = [result for result in everyone if result.case.positive and result.goes_on]
    tables = tables_seen(lab, everyone)
    # A call that failed may owe a table, and then its finding is the news.
    if (mistake := misnamed(suite, tables)) and all(result.goes_on for result in everyone):
        raise CannotRun(mistake)

    notes: list[str] = []
    for result in chosen:
        if "effects" in gates and result.goes_on:
            result.gate = "effects"
            check_effects(result, lab)
    claims = replies.Claims(suite.success)
    if "faults" in gates:
        from effectgate.gates import faults  # here, so that the experiment does not pay for it

        notes += faults.run(lab, [r for r in chosen if r.goes_on], examples, claims, only)
    if "races" in gates:
        from effectgate.gates import races

        notes += races.run(lab, [r for r in chosen if r.goes_on], claims, only)
    results.accept_known(chosen, suite, gate, replaying=bool(only))
    if only and gate in GATES[:2]:
        chosen[0].extras["replay"] = results.replay_json("/".join(only), chosen[0].clean)
    return results.document(suite, gate, chosen, tables, notes)


def tables_seen(lab: Lab, seen: Sequence[Result]) -> dict[str, list[Table]]:
    tables = {name: [table] for name, table in lab.tables.items()}
    for result in seen:
        for name, table in result.clean.state.tables.items():
            tables.setdefault(name, []).append(table)
    return tables


def replay_plan(suite: Suite, name: str, gate: str) -> tuple[list[Case], str, list[str]]:
    """The cases and the gate that a trial's name implies, and its parts."""
    parts = name.split("/")
    is_race = len(parts) == 4 and parts[1] == "race"
    ids = {parts[0], parts[2]} if is_race else {parts[0]}
    cases = [case for case in suite.cases if trial_name(case.id) in ids]
    if len(cases) != len(ids) or not (is_race or len(parts) == 3 or parts[1:] == ["clean"]):
        raise CannotRun(
            f"--only: {suite.label} has no trial {name!r}; "
            "copy the name from a report, such as CASE/clean or CASE/error/3"
        )
    if len(parts) == 2:
        return cases, "response" if gate == "response" else "effects", parts
    return cases, "races" if is_race else "faults", parts


def keep_each_finding(lab: Lab, document: Json, folder: str) -> None:
    names = [finding["trial"] for case in document["cases"] for finding in case["findings"]]
    for number, name in enumerate(dict.fromkeys(names), 1):
        plain = "".join(c if c.isalnum() else "-" for c in name)[:50]
        lab.keep = {name: os.path.join(folder, f"{number}-{plain}")}
        run_gates(lab, *replay_plan(lab.suite, name, document["gate"]))


def run(given: options.Options) -> Json:
    suite = load(given.suite, given.implementation)
    plan = select(suite, given.cases), given.gate, list[str]()
    if given.only is not None:
        plan = replay_plan(suite, given.only, given.gate)
    cases, gate, _ = plan
    if gate in GATES[:2]:
        jobs = benches = min(given.jobs, 1 + len(cases) // CASES_PER_WORKER)
    else:
        jobs = 1 if given.only else min(given.jobs, 6 * len(cases))
        benches = max(2, jobs)  # the second clean run needs a bench of its own
    lab = Lab(suite, jobs, benches, given.timeout)
    try:
        lab.prepare()
        if given.keep and given.only:
            lab.keep[given.only] = given.keep
        document = run_gates(lab, *plan)
        if given.keep and not given.only:
            keep_each_finding(lab, document, given.keep)
        return document
    finally:
        try:
            lab.close()
        except KeyboardInterrupt:  # only the first Ctrl-C interrupts
            lab.close()
            raise


def main(arguments: Sequence[str], program: str = "python3 run_cases.py") -> int:
    given = None
    terminal.prepare()
    try:
        given = options.parse(arguments, program)
        document = run(given)
        if given.junit or not given.json:
            from effectgate.report import as_text as report

            replay = report.replay_command(given)
            if given.junit:
                report.write_junit(given.junit, document, replay)
        terminal.show(results.dumps(document) if given.json else report.text(document, replay))
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return INTERRUPTED
    except Exception as error:
        reason = terminal.complain(error)
        if given and given.junit:
            from effectgate.report import as_text as report

            report.write_junit_error(given.junit, reason)
        return CANNOT_RUN
    return FINDING if document["failed"] else INCONCLUSIVE if document["inconclusive"] else PASSED
