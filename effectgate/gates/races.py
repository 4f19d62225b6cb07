"""The races gate: do two interleaved callers end as they would one after the other?"""

import re
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

from effectgate.judging import claims as replies
from effectgate.report import as_json as results
from effectgate.judging import faults as verdict
from effectgate.values import Call, CannotRun, Json, Outcome, State, Statement
from effectgate.judging.claims import Claims
from effectgate.report.as_json import Result, trial_name
from effectgate.gates.schedules import MAX_PREEMPTIONS, Schedule, Steps, next_schedules, only_reads
from effectgate.trials.lab import Bench, Lab

MAX_SCHEDULES = 10_000
MAX_TURNS = 400
CALLERS = "AB"


class Ending(NamedTuple):
    outcomes: Sequence[Outcome | None]  # by caller; None for one that took no part
    state: State


class Play(NamedTuple):
    schedule: Schedule
    steps: Steps
    outcomes: list[Outcome]
    state: State
    trouble: str | None


def run(lab: Lab, chosen: Sequence[Result], claims: Claims, only: Sequence[str]) -> list[str]:
    """Race each pair of these cases, and return a note on the bound."""
    pairs = [(a, b) for n, a in enumerate(chosen) for b in chosen[n:] if a.case.positive or b.case.positive]
    if only:
        pairs = [(a, b) for a, b in pairs if trial_name(a.case.id, "race", b.case.id) == "/".join(only[:3])]
    for result in chosen:
        result.gate = "races"
        if not any(result in pair for pair in pairs):
            result.doubt("no positive case reached this gate to race it with; select one that passes")
        elif not lab.imports_once and lab.import_source != lab.start:
            result.doubt('each import changes the database anew; move that to "setup", or use "ignore"')
    for pair in [pair for pair in pairs if pair[0].goes_on]:
        race = Race(lab, pair, claims.copy())
        if only:
            race.replay(only[3])
        else:
            race.search()
    bound = f"races: the search covers two callers and up to {MAX_PREEMPTIONS} preemptions"
    return [] if only else [bound]


class Race:
    """The search for one pair. What it finds belongs to the first of the two."""

    def __init__(self, lab: Lab, pair: tuple[Result, Result], claims: Claims) -> None:
        self.lab, self.pair, self.claims = lab, pair, claims
        self.clean_examples = claims.examples.copy()
        self.owner = pair[0]
        self.orders = [Schedule(0)] if pair[0] is pair[1] else [Schedule(0), Schedule(1)]
        a, b = (result.clean for result in pair)
        # Each serial run by the order of its callers, with its repeats.
        self.serial: dict[str, list[Ending]] = {
            "": [Ending((None, None), State({}, {}))],
            "A": [Ending((a.outcome, None), a.state)],
            "B": [Ending((None, b.outcome), b.state)],
        }
        self.telling: list[set[tuple[object, ...]]] = []

    def search(self) -> None:
        level, tried = self.run_serial(), len(self.orders)
        seen: set[object] = set()
        for preemptions in range(MAX_PREEMPTIONS + 1):
            if not level or self.conclude(level) or preemptions == MAX_PREEMPTIONS:
                return
            schedules = next_schedules([(play.schedule, play.steps) for play in level], seen)
            level = self.play_all(schedules[: MAX_SCHEDULES - tried])
            tried += len(schedules)
            if tried > MAX_SCHEDULES:
                if not self.conclude(level):
                    self.doubt(f"the search stopped at {MAX_SCHEDULES:,} schedules; use smaller cases")
                return

    def replay(self, name: str) -> None:
        if not re.fullmatch(r"[AB](\.[1-9][0-9]{0,8})*", name):
            raise CannotRun(f"--only: there is no schedule {name!r}; one looks like A.2 or B.1.7")
        first, *points = name.split(".")
        if self.run_serial():
            schedule = Schedule(CALLERS.index(first), tuple(map(int, points)))
            play = self.play(self.lab.benches[0], schedule, whole=True)
            self.owner.trials += 1
            self.owner.extras["replay"] = {"trial": self.name(schedule), **self.facts(play)}
            self.conclude([play])

    def name(self, schedule: Schedule) -> str:
        turns = ".".join([CALLERS[schedule.first], *map(str, schedule.preemptions)])
        return trial_name(self.pair[0].case.id, "race", self.pair[1].case.id, turns)

    def doubt(self, reason: str, schedule: Schedule | None = None) -> None:
        self.owner.doubt(f"with {self.pair[1].case.id}: {reason}", schedule and self.name(schedule))

    def play_all(self, schedules: Sequence[Schedule]) -> list[Play]:
        plays = self.lab.map(self.play, schedules, until=lambda play: play.trouble is not None)
        self.owner.trials += len(plays)
        return plays

    def play(self, bench: Bench, schedule: Schedule, whole: bool = False) -> Play:
        """Run one schedule. A caller gives up its turn for free when it ends or meets a lock."""
        hosts = bench.line_up([Call(result.case.arguments, takes_turns=True) for result in self.pair])
        deadline = time.monotonic() + 2 * self.lab.timeout
        order: list[int] = []
        ended: dict[int, Outcome] = {}
        caller, trouble = schedule.first, None
        for _ in range(MAX_TURNS):
            length = self.turn_length(schedule, caller, len(order), alone=bool(ended))
            count, outcome = hosts[caller].ask(length, self.lab.timeout)
            if outcome:
                ended[caller], count = outcome, outcome.statement_count
                if outcome.ended == "died":
                    trouble = f"a caller died with status {outcome.exit_status}; let it raise"
                trouble = trouble or results.unjudgeable(outcome, State({}, {}), self.lab.timeout)
            order += [caller] * (count - order.count(caller))
            if trouble or len(ended) == 2 or time.monotonic() > deadline:
                break
            if 1 - caller not in ended:
                caller = 1 - caller
        if len(ended) < 2:
            bench.close()
            trouble = trouble or "the callers keep retrying; roll back before a retry, or bound the retries"
        outcomes = [ended.get(caller, Outcome("killed")) for caller in (0, 1)]
        state = bench.look(self.name(schedule), outcomes[0]).state
        trouble = trouble or results.unjudgeable(outcomes[0], state, self.lab.timeout)
        steps = [(c, s is not None and only_reads(s)) for c, s in interleave(order, outcomes)]
        play = Play(schedule, steps, outcomes, state, trouble)
        if schedule.preemptions and not whole and not self.verdict(play):  # to bound the memory
            return play._replace(outcomes=[outcome._replace(statements=()) for outcome in outcomes])
        return play

    def turn_length(self, schedule: Schedule, caller: int, steps_so_far: int, alone: bool) -> int:
        if alone or not schedule.preemptions:
            return sys.maxsize
        # A caller that runs far longer than it does alone is polling for the other.
        patience = 20 + 2 * self.pair[caller].clean.outcome.statement_count
        return min([patience, *(p - steps_so_far for p in schedule.preemptions if p > steps_so_far)])

    def run_serial(self) -> list[Play]:
        """Run both orders, or run them again. Nothing is returned if they can't be relied on."""
        plays = self.play_all(self.orders)
        for play in plays:
            if play.trouble:
                self.doubt(play.trouble, play.schedule)
                return []
            runs = self.serial.setdefault(("AB", "BA")[play.schedule.first], [])
            runs.append(Ending(play.outcomes, play.state))
            if play.state.key != runs[0].state.key:
                self.doubt(verdict.instability(runs[0].state, play.state, self.lab.suite.volatile))
                return []
            if len(self.orders) == 1:
                self.serial.setdefault("BA", []).append(Ending(play.outcomes[::-1], play.state))
            first, second = play.schedule.first, 1 - play.schedule.first
            if play.state.key != self.pair[first].clean.state.key:  # the second did its work too
                self.claims.learn_if_only_numbers_differ(self.pair[second].case.id, play.outcomes[second])
        self.telling = [self.telling_parts(caller) for caller in (0, 1)]
        return plays

    def telling_parts(self, caller: int) -> set[tuple[object, ...]]:
        """The parts of a caller's reply that depend on the order, and on nothing else."""

        def varying(examples: Sequence[Json]) -> set[tuple[object, ...]]:
            parts = [replies.leaves(example) for example in examples]
            return {path for part in parts for path in part if len({p.get(path) for p in parts}) > 1}

        groups = [self.clean_examples.get(self.pair[caller].case.id, [])]
        for runs in self.serial.values():
            outcomes = [run.outcomes[caller] for run in runs]
            groups.append([o.reply for o in outcomes if o and self.claims.succeeded(o)])
        by_chance = {path for group in groups for path in varying(group)}
        return varying([reply for group in groups for reply in group]) - by_chance

    def verdict(self, play: Play) -> str | None:
        def agrees(caller: int, serial: Outcome | None) -> bool:
            outcome = play.outcomes[caller]
            if serial is None or not self.claims.succeeded(serial):
                return not self.claims.succeeded(outcome)
            ours, theirs = replies.leaves(outcome.reply), replies.leaves(serial.reply)
            same = all(ours.get(path) == theirs.get(path) for path in self.telling[caller])
            return same and self.claims.succeeded(outcome)

        if play.trouble:
            return None
        if any(outcome.left_open for outcome in play.outcomes):
            return "left-open"
        explained = any(
            run.state.key == play.state.key
            and run.state.damage == play.state.damage
            and all(agrees(caller, run.outcomes[caller]) for caller in (0, 1))
            for runs in self.serial.values()
            for run in runs
        )
        return None if explained else "race"

    def conclude(self, plays: Sequence[Play]) -> bool:
        """Report the shortest schedule that fails, and say whether the search is over."""
        for _ in range(2):  # a clock or a token may differ from the serial runs so far
            if any(map(self.verdict, plays)) and not self.run_serial():
                return True
        failing = [(play, name) for play in plays if (name := self.verdict(play))]
        if failing:
            play, name = min(failing, key=lambda found: len(found[0].steps))
            serial_states = {runs[0].state.key for runs in self.serial.values()}
            hint = None
            if not play.schedule.preemptions:
                hint = "This needs no overlap: it happens when one call follows the other."
            elif self.claims.success is None and play.state.key in serial_states:
                hint = results.SUCCESS_HINT
            serial = [{"order": order, **self.ending_json(self.serial[order][0])} for order in ("AB", "BA")]
            message = verdict.MEANINGS[name]
            self.owner.add(
                name, self.name(play.schedule), message, **self.facts(play), serial=serial, hint=hint
            )
        elif plays and plays[-1].trouble:
            self.doubt(plays[-1].trouble, plays[-1].schedule)
        return bool(failing or (plays and plays[-1].trouble))

    def facts(self, play: Play) -> dict[str, Json]:
        steps = interleave([caller for caller, _ in play.steps], play.outcomes)
        return {
            "callers": dict(zip(CALLERS, (result.case.id for result in self.pair))),
            "preemptions": len(play.schedule.preemptions),
            "schedule": [{"caller": CALLERS[c], **results.statement_json(s)} for c, s in steps if s],
            **self.ending_json(Ending(play.outcomes, play.state)),
        }

    @staticmethod
    def ending_json(ending: Ending) -> dict[str, Json]:
        answers = {c: results.reply_json(o) for c, o in zip(CALLERS, ending.outcomes) if o}
        return {"replies": answers, "kept": results.changes_json(ending.state)}


def interleave(order: Sequence[int], outcomes: Sequence[Outcome]) -> list[tuple[int, Statement | None]]:
    statements = [iter(outcome.statements) for outcome in outcomes]
    return [(caller, next(statements[caller], None)) for caller in order]
