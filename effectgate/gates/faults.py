"""The faults gate: does the reply still tell the truth when any one statement fails?"""

import json
import sqlite3
import sys
from collections.abc import Sequence
from typing import NamedTuple

from effectgate.judging import claims as replies
from effectgate.report import as_json as results
from effectgate.judging import faults as verdict
from effectgate.values import (
    MAX_LISTED_ROWS,
    MAX_RECORDED_STATEMENTS,
    SCHEMA,
    Call,
    CannotRun,
    Fault,
    Json,
    Outcome,
    Statement,
    Trial,
)
from effectgate.worker.faults import HELD_FAILURES, LOCKS
from effectgate.worker.probe import can_fail_statements
from effectgate.judging.claims import Claims
from effectgate.report.as_json import Result, trial_name
from effectgate.suite.reader import ANY_REPLY
from effectgate.trials.lab import Bench, Lab, mentions_the_clock, wait_for_the_next_second

# Each kind of fault, and its column in a report. A finding leads with the earliest kind.
KINDS = {"error": "error", **dict.fromkeys(LOCKS, "lock"), "disk": "disk", "kill": "kill"}
LASTING = (*LOCKS, "disk")
MAX_TRIALS = 100_000
MAX_TIMEOUTS = 3
MAX_WRECKS = 20
CONFIRMATIONS = 6  # so that even a coin toss in the code rarely passes for a wreck


class Attempt(NamedTuple):
    fault: Fault
    hit: int | None  # the statement that it disturbed
    spared: list[int]  # statements before that, which ran under it unharmed
    trial: Trial


def run(
    lab: Lab, chosen: Sequence[Result], examples: Sequence[Result], claims: Claims, only: Sequence[str]
) -> list[str]:
    """Take these cases through the gate, and return notes on what this platform lacks."""
    lacking = {}
    if not can_fail_statements():
        lacking["error"] = f"SQLite {sqlite3.sqlite_version} cannot fail one statement; use 3.30 or later"
    if sys.platform == "win32":
        lacking["disk"] = "Windows has no limit on file size to lower"
    kinds = [kind for kind in KINDS if kind not in lacking]
    for result in chosen:
        result.gate = "faults"
    _refuse_if_too_large(chosen, kinds, replaying=bool(only))

    everyone = [*chosen, *(r for r in examples if claims.success is None and r not in chosen)]
    for result in examples:
        claims.learn(result.case.id, result.clean.outcome)
    plans = _second_clean_runs(lab, everyone, claims)
    for result in chosen:
        _doubt_what_is_unseen(result, plans[result], claims)
    replays_a_race = len(only) == 4
    swept = [result for result in chosen if result.goes_on and not replays_a_race]

    def sweep(bench: Bench, task: tuple[Result, str]) -> list[Attempt]:
        result, kind = task
        if only:
            fault = _named_fault(only, plans[result].outcome, kinds)
            return [_attempt(bench, result, plans[result], fault, whole=True)]
        return _sweep(bench, result, plans[result], kind)

    tasks = [(result, kind) for result in swept for kind in (kinds[:1] if only else kinds)]
    attempts: dict[Result, list[Attempt]] = {result: [] for result in swept}
    for (result, _), made in zip(tasks, lab.map(sweep, tasks)):
        attempts[result] += made
        result.trials += len(made)

    # A clock may have ticked since the first runs, so judge only after new ones.
    _confirm(lab, [result for result in everyone if attempts.get(result, True)], claims)
    suspects = [r for r in swept if any(_verdicts(r, a, claims) for a in attempts[r])]
    _confirm(lab, suspects * CONFIRMATIONS, claims)
    for result in swept:
        if only:
            result.extras["replay"] = results.replay_json("/".join(only), attempts[result][0].trial)
        if result.goes_on:
            _conclude(lab, result, plans[result].outcome.statements, attempts[result], claims)
    return [f"the {kind} fault was not run: {reason}" for kind, reason in lacking.items()]


def _refuse_if_too_large(chosen: Sequence[Result], kinds: Sequence[str], replaying: bool) -> None:
    counts = {result.case.id: result.clean.outcome.statement_count for result in chosen}
    trials = sum(counts.values()) * sum(2 if kind in LASTING else 1 for kind in kinds)
    if (trials > MAX_TRIALS and not replaying) or any(n > MAX_RECORDED_STATEMENTS for n in counts.values()):
        largest = max(counts, key=lambda name: counts[name])
        raise CannotRun(
            f"the sweep could take {trials:,} trials, and the limit is {MAX_TRIALS:,}; "
            f"{largest} runs {counts[largest]:,} statements; shrink it, or use --gate effects"
        )


def _clean_run(bench: Bench, result: Result) -> Trial:
    return bench.run(trial_name(result.case.id, "again"), Call(result.case.arguments))


def _second_clean_runs(lab: Lab, everyone: Sequence[Result], claims: Claims) -> dict[Result, Trial]:
    """On another bench, so that what varies with the folder or the import shows at any --jobs."""

    def run_share(_: Bench, bench: Bench) -> dict[Result, Trial]:
        share = [r for r in everyone if (r.clean.bench + 1) % len(lab.benches) == bench.index]
        return {result: _clean_run(bench, result) for result in share}

    def written(trial: Trial) -> list[str]:
        rows = [row for change in trial.state.changes.values() for row in change.added.rows]
        return [json.dumps(trial.outcome.reply), *rows]

    if mentions_the_clock(text for result in everyone for text in written(result.clean)):
        wait_for_the_next_second()
    plans = {r: trial for share in lab.map(run_share, lab.benches) for r, trial in share.items()}
    for result in everyone:
        _compare_clean_runs(lab, result, plans[result], claims)
    return plans


def _confirm(lab: Lab, cases: Sequence[Result], claims: Claims) -> None:
    for result, again in zip(cases, lab.map(_clean_run, cases)):
        _compare_clean_runs(lab, result, again, claims)


def _compare_clean_runs(lab: Lab, result: Result, again: Trial, claims: Claims) -> None:
    def manner(outcome: Outcome) -> tuple[object, ...]:
        literal = result.case.response is ANY_REPLY or replies.same(outcome.reply, result.case.response)
        marked = claims.success and claims.succeeded(outcome)
        return (outcome.ended, outcome.raised and outcome.raised.names, outcome.left_open, literal, marked)

    result.trials += 1
    first = result.clean
    reason = results.unjudgeable(again.outcome, again.state, lab.timeout)
    if not reason and manner(again.outcome) != manner(first.outcome):
        reason = "clean runs differ in how they end; make the code repeatable"
    if not reason and result.case.id in claims.examples:
        claims.learn(result.case.id, again.outcome)
    if not reason and again.state.key != first.state.key:
        reason = verdict.instability(first.state, again.state, lab.suite.volatile)
    if not reason and again.outcome.statement_count != first.outcome.statement_count:
        reason = (
            "the code took another path in a second clean run, so a fault may never come due; "
            "make it run the same statements each time"
        )
    if reason and result.gate == "faults" and not result.inconclusive:
        result.doubt(reason, trial_name(result.case.id, "clean"))


def _doubt_what_is_unseen(result: Result, plan: Trial, claims: Claims) -> None:
    written = {name for statement in plan.outcome.statements for name in statement.writes}
    unexplained = [
        name
        for name, change in plan.state.changes.items()
        if change.table.ordinary and ":" not in name and written.isdisjoint((name, SCHEMA))
    ]
    remedy = "the gate sees only Python's sqlite3 module in the call's own process; use --gate effects"
    if result.case.positive and not plan.outcome.statements:
        result.doubt(f"the call ran no statement that could be seen: {remedy}")
    elif unexplained:
        result.doubt(f"{unexplained[0]} was changed by no statement that could be seen: {remedy}")
    elif claims.success is None and not claims.examples:
        result.doubt('no positive case shows what success looks like; fix one, or set "success"')


def _sweep(bench: Bench, result: Result, plan: Trial, kind: str) -> list[Attempt]:
    """One kind of fault, at each statement where it can do something."""
    attempts: list[Attempt] = []
    statements, number = plan.outcome.statements, 1
    while number <= len(statements) and _timeouts(attempts) < MAX_TIMEOUTS:
        if kind in LASTING:
            # Up to the statement that a held fault disturbs, every other trial would be the same.
            attempts.append(_attempt(bench, result, plan, Fault(kind, number, held=True)))
            if attempts[-1].hit is None:
                break
            number = attempts[-1].hit
        authorizations = statements[number - 1].authorizations
        if kind != "error" or authorizations:
            attempts.append(_attempt(bench, result, plan, Fault(kind, number, False, authorizations)))
        number += 1
    return attempts


def _timeouts(attempts: Sequence[Attempt]) -> int:
    return sum(attempt.trial.outcome.ended == "timed out" for attempt in attempts)


def _attempt(bench: Bench, result: Result, plan: Trial, fault: Fault, whole: bool = False) -> Attempt:
    trial = bench.run(_name(result, fault), Call(result.case.arguments, fault))
    outcome, clean = trial.outcome, plan.outcome.statements
    under_fault = [statement for statement in outcome.statements if statement.under_fault]
    failures = [s for s in under_fault if s.error and s.number <= len(clean)]
    # A statement that fails in the clean run too was not disturbed, but may have lifted the fault.
    disturbed = [s for s in failures if s.error != clean[s.number - 1].error]
    disturbed += failures[HELD_FAILURES - 1 :]
    hit: int | None = disturbed[0].number if disturbed else fault.number
    as_if_clean = outcome.fault_came_due and outcome.ended == plan.outcome.ended
    if fault.kind in LASTING and not disturbed and as_if_clean and trial.state.key == plan.state.key:
        hit = None
    spared = [s.number for s in under_fault if hit is None or s.number < hit]
    if fault.kind == "error" and disturbed:  # it never started, so the trace lacks its own text
        disturbed[0].sql = clean[disturbed[0].number - 1].sql
    if not whole:  # a sweep that kept every trace would need the square of the memory
        blamed = verdict.commits_to_blame(outcome.statements, trial.state)[: results.MAX_BLAMED]
        trial = trial._replace(outcome=outcome._replace(statements=(*blamed, *disturbed[:1])))
    return Attempt(fault, hit, spared, trial)


def _name(result: Result, fault: Fault) -> str:
    return trial_name(result.case.id, fault.kind + "-held" * fault.held, fault.number)


def _named_fault(only: Sequence[str], clean: Outcome, kinds: Sequence[str]) -> Fault:
    names = [*kinds, *(f"{kind}-held" for kind in kinds if kind in LASTING)]
    numbers = {str(statement.number): statement for statement in clean.statements}
    if only[1] not in names:
        raise CannotRun(f"--only: there is no fault {only[1]!r}; choose from: {', '.join(names)}")
    if only[2] not in numbers:
        raise CannotRun(f"--only: there is no statement {only[2]!r}; this case runs {len(numbers)}")
    statement = numbers[only[2]]
    if only[1] == "error" and not statement.authorizations:
        raise CannotRun(f"--only: no error is aimed at {statement.sql[:40]}; try a lock or disk fault")
    kind = only[1].removesuffix("-held")
    return Fault(kind, statement.number, kind != only[1], statement.authorizations)


def _verdicts(result: Result, attempt: Attempt, claims: Claims) -> list[str]:
    outcome, state = attempt.trial.outcome, attempt.trial.state
    if state.unreadable or not (outcome.fault_came_due or outcome.ended == "died"):
        return []
    return verdict.judge(
        outcome,
        state,
        result.clean.state,
        positive=result.case.positive,
        claims_success=claims.succeeded(outcome),
        claimed_when_clean=claims.succeeded(result.clean.outcome),
    )


def _doubt(attempt: Attempt, timeout: float) -> str | None:
    outcome = attempt.trial.outcome
    if reason := results.unjudgeable(outcome, attempt.trial.state, timeout):
        return reason
    if outcome.ended == "died":
        return f"the process ended with status {outcome.exit_status} and no reply; let it raise"
    if not outcome.fault_came_due:
        return "the code took another path, so a fault never came due; make it repeatable"
    return None


def _conclude(
    lab: Lab, result: Result, statements: Sequence[Statement], attempts: Sequence[Attempt], claims: Claims
) -> None:
    wrecks: dict[tuple[str, object], list[Attempt]] = {}
    cells: dict[tuple[int, str], str] = {}
    claims.learn_if_refusal(result.clean.outcome)
    for attempt in attempts:
        verdicts = _verdicts(result, attempt, claims)
        for name in verdicts:
            wrecks.setdefault((name, attempt.trial.state.key), []).append(attempt)
        reason = None if verdicts else _doubt(attempt, lab.timeout)
        if reason:
            result.doubt(reason, _name(result, attempt.fault))
        claims.learn_if_refusal(attempt.trial.outcome)
        result.notes += attempt.trial.state.notes
        column = KINDS[attempt.fault.kind]
        for number in attempt.spared:
            cells.setdefault((number, column), "pass")
        if attempt.hit and cells.get((attempt.hit, column), "pass") == "pass":
            cells[attempt.hit, column] = verdicts[0] if verdicts else "inconclusive" if reason else "pass"

    for (name, _), group in wrecks.items():
        if sum(finding["verdict"] == name for finding in result.findings) < MAX_WRECKS:
            _add_finding(result, name, group, statements, claims)
        else:
            result.notes.append(f"only the first {MAX_WRECKS} {name} wrecks of {result.case.id} are listed")
    if wrecks and len(attempts) > 1:
        result.extras["grid"] = [
            results.statement_json(s) | {"faults": {c: cells.get((s.number, c)) for c in KINDS.values()}}
            for s in statements[:MAX_LISTED_ROWS]
        ]


def _add_finding(
    result: Result, name: str, group: Sequence[Attempt], statements: Sequence[Statement], claims: Claims
) -> None:
    lead = group[0]
    after = result.clean.state if name in ("torn", "lost") else None
    facts: dict[str, Json] = results.wreck(lead.trial.outcome, lead.trial.state, after)
    if lead.fault.kind == "kill":
        facts["killed"] = results.statement_json(statements[lead.fault.number - 1])
    if claims.success is None and name in ("lost", "applied", "wrong-response"):
        if lead.trial.outcome.ended == "returned":
            facts["hint"] = results.SUCCESS_HINT
    faults = list(dict.fromkeys(KINDS[attempt.fault.kind] for attempt in group))
    message = verdict.MEANINGS[name]
    result.add(name, _name(result, lead.fault), message, trials=len(group), faults=faults, **facts)
