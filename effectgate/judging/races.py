"""Judge a race: do two interleaved callers end as they would one after the other?"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from effectgate.judging import replies
from effectgate.judging.blame import instability
from effectgate.judging.claims import Claims
from effectgate.judging.findings import MEANINGS, SUCCESS_HINT, Doubt, Finding, Judgement, Overlap, Run
from effectgate.judging.history import Pair, Play, RaceHistory
from effectgate.state.values import UNCHANGED, State
from effectgate.suite.values import Json, Suite
from effectgate.trials.names import Schedule
from effectgate.verdicts import Gate, Verdict
from effectgate.worker.messages import Outcome

BOTH_ORDERS = ("AB", "BA")


class Standard(NamedTuple):
    """What a schedule is compared with."""

    runs: Mapping[str, Sequence[Run]]  # by the callers that took part, in order; with repeats
    claims: Claims
    telling: Sequence[set[replies.Path]]  # by caller: the parts of its reply that depend on the order


def standard_for(pair: Pair, serial: Sequence[Play], claims: Claims) -> Standard:
    a, b = pair.alone
    runs = {
        "": [Run((None, None), UNCHANGED)],
        "A": [Run((a.outcome, None), a.state)],
        "B": [Run((None, b.outcome), b.state)],
    }
    learned = claims
    for play in serial:
        first, second = play.schedule.first, 1 - play.schedule.first
        runs.setdefault(BOTH_ORDERS[first], []).append(Run(play.outcomes, play.state))
        if len(pair.orders) == 1:
            runs.setdefault("BA", []).append(Run(play.outcomes[::-1], play.state))
        if play.state.key != pair.alone[first].state.key:  # the second did its work too
            learned = learned.with_next_number(pair.cases[second].id, play.outcomes[second])

    def telling(caller: int) -> set[replies.Path]:
        groups = [claims.examples.get(pair.cases[caller].id, ())]
        for repeats in runs.values():
            outcomes = [run.outcomes[caller] for run in repeats]
            groups.append([outcome.reply for outcome in outcomes if outcome and learned.succeeded(outcome)])
        by_chance = {path for group in groups for path in _varying(group)}
        return _varying([reply for group in groups for reply in group]) - by_chance

    return Standard(runs, learned, [telling(0), telling(1)])


def _varying(examples: Sequence[Json]) -> set[replies.Path]:
    leaves = [replies.leaves(example) for example in examples]
    return {path for some in leaves for path in some if len({other.get(path) for other in leaves}) > 1}


def verdict_on(play: Play, standard: Standard) -> Verdict | None:
    def agrees(caller: int, serial: Outcome | None) -> bool:
        outcome, succeeded = play.outcomes[caller], standard.claims.succeeded
        if serial is None or not succeeded(serial):
            return not succeeded(outcome)
        ours, theirs = replies.leaves(outcome.reply), replies.leaves(serial.reply)
        return succeeded(outcome) and all(
            ours.get(path) == theirs.get(path) for path in standard.telling[caller]
        )

    if play.trouble:
        return None
    if any(outcome.left_open for outcome in play.outcomes):
        return Verdict.LEFT_OPEN
    explained = any(
        run.state.key == play.state.key
        and run.state.damage == play.state.damage
        and all(agrees(caller, run.outcomes[caller]) for caller in (0, 1))
        for repeats in standard.runs.values()
        for run in repeats
    )
    return None if explained else Verdict.RACE


def doubt_about_serial(pair: Pair, serial: Sequence[Play], suite: Suite) -> Doubt | None:
    """Why the serial runs are no standard, if that is so."""
    firsts: dict[Schedule, State] = {}
    for play in serial:
        if play.trouble:
            return _doubt(pair, play.trouble, play.schedule)
        if play.state.key != firsts.setdefault(play.schedule, play.state).key:
            return _doubt(pair, instability(firsts[play.schedule], play.state, suite.volatile))
    return None


def judge(history: RaceHistory, claims: Claims, suite: Suite) -> Judgement:
    """What is found belongs to the first case of the pair."""
    pair, plays, judgement = history.pair, history.plays, Judgement(Gate.RACES, history.trials)
    if doubt := doubt_about_serial(pair, history.serial, suite):
        return judgement._replace(doubts=[doubt])
    standard = standard_for(pair, history.serial, claims)
    if failing := [(play, verdict) for play in plays if (verdict := verdict_on(play, standard))]:
        play, verdict = min(failing, key=lambda found: len(found[0].order))
        return judgement._replace(findings=[_finding(verdict, pair, play, standard)])
    if plays and plays[-1].trouble:
        return judgement._replace(doubts=[_doubt(pair, plays[-1].trouble, plays[-1].schedule)])
    if history.stopped_at is not None:
        reason = f"the search stopped at {history.stopped_at:,} schedules; use smaller cases"
        return judgement._replace(doubts=[_doubt(pair, reason)])
    return judgement


def _finding(verdict: Verdict, pair: Pair, play: Play, standard: Standard) -> Finding:
    serial_states = {repeats[0].state.key for repeats in standard.runs.values()}
    hint = None
    if not play.schedule.preemptions:
        hint = "This needs no overlap: it happens when one call follows the other."
    elif standard.claims.success is None and play.state.key in serial_states:
        hint = SUCCESS_HINT
    name = pair.name_of(play.schedule)
    overlap = Overlap(name, play, [(order, standard.runs[order][0]) for order in BOTH_ORDERS])
    return Finding(Gate.RACES, verdict, name, MEANINGS[verdict], overlap=overlap, hint=hint)


def _doubt(pair: Pair, reason: str, schedule: Schedule | None = None) -> Doubt:
    return Doubt(
        Gate.RACES, f"with {pair.cases[1].id}: {reason}", pair.name_of(schedule) if schedule else None
    )
