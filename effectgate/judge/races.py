"""Judge a race: do two interleaved callers end as they would one after the other?"""

import re
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from itertools import islice
from typing import NamedTuple

from effectgate.judge import escapes, known, replies
from effectgate.judge.baseline import Claim, Claims
from effectgate.judge.blame import instability, unjudgeable
from effectgate.judge.masks.compare import Leaves, Masks, learn_masks, stored_in
from effectgate.model import errors, state, verdicts
from effectgate.model.finding import MEANINGS, SUCCESS_HINT, Finding, FindingKey, Judgement, Overlap
from effectgate.model.history import Play, RaceHistory, Run
from effectgate.model.outcome import Outcome
from effectgate.model.policy import Extent, Policy
from effectgate.model.trial import Schedule

BOTH_ORDERS = ("AB", "BA")


class Fit(IntEnum):
    """Whether a serial run explains a schedule. `min` is "and", and `max` is "or"."""

    NO = 0
    UNCLEAR = 1
    YES = 2


FAILS: Mapping[Claim, Fit] = {True: Fit.NO, None: Fit.UNCLEAR, False: Fit.YES}


class CallerReplies(NamedTuple):  # what the serial runs show of one caller's replies
    may_lose: bool  # it is accepted and writes, so it may be turned down even when it meets no lock
    by_chance: set[replies.Path]  # the parts that differ between runs that should be equal
    by_order: set[replies.Path]  # the parts of a success that depend on the order
    next_numbers: Sequence[Leaves]  # its clean reply, and successes that differ from it only in numbers
    excused: set[Claim]  # what it may claim after a lock: as in its known findings, or failure if retried


class SerialRuns:
    """The runs of both callers one after the other, alone, or not at all. A schedule must match one."""

    def __init__(self, history: RaceHistory, claims: Claims, excused: Mapping[str, set[Claim]]) -> None:
        self.pair, self.claims = history.pair, claims
        a, b = (each.clean_runs for each in self.pair.alone)
        # Keyed by the callers that took part, in their order. Each has a list of repeated runs.
        self.runs = {"": [Run((None, None), state.UNCHANGED)]}
        self.runs["A"] = [Run((trial.outcome, None), trial.state) for trial in a]
        self.runs["B"] = [Run((None, trial.outcome), trial.state) for trial in b]
        for play in history.serial:
            self.runs.setdefault(BOTH_ORDERS[play.schedule.first], []).append(play.run)
            if len(self.pair.orders) == 1:
                self.runs.setdefault("BA", []).append(Run(play.outcomes[::-1], play.state))
        clock = max([each.clock for each in self.pair.alone] + [play.clock for play in history.serial])
        self.masks: Masks = learn_masks(list(self.runs.values()), self.pair.alone[0].held, clock)
        self.callers = [self._caller(n, excused.get(c.id, set())) for n, c in enumerate(self.pair.cases)]
        serial = [outcome for runs in self.runs.values() for outcome in runs[0].outcomes if outcome]
        self.work = escapes.Work(outcome for outcome in serial if claims.of(outcome) is not False)

    def _caller(self, caller: int, excused: set[Claim]) -> CallerReplies:
        alone, other_alone = self.runs["AB"[caller]][0], self.runs["BA"[caller]][0]
        may_lose = self.pair.cases[caller].positive and bool(alone.state.changes)
        clean = self._unlinked(alone, caller)
        # The second caller did its work too, and got the next id or a lower balance.
        as_second, undone = self.runs.get(BOTH_ORDERS[1 - caller], ()), self.masks.key(other_alone.state)
        seconds = [self._unlinked(run, caller) for run in as_second if self.masks.key(run.state) != undone]
        groups = [[run for run in runs if run.outcomes[caller]] for runs in self.runs.values()]
        by_group = [[self.masks.reply_in(run, caller) for run in runs] for runs in groups]
        by_chance = {path for examples in by_group for path in _varying(examples)}
        accepted = [run for runs in groups for run in runs if self.claim_as_read(run, caller) is not False]
        successes = [self.masks.reply_in(run, caller) for run in accepted]
        stored = {path for leaves in successes for path in leaves if stored_in(leaves[path])}
        alike = [reply for reply in (clean, *seconds) if _without_numbers(reply) == _without_numbers(clean)]
        by_order = (_varying(successes) | stored) - by_chance
        return CallerReplies(may_lose, by_chance, by_order, alike if may_lose else [], excused)

    def _unlinked(self, run: Run, caller: int) -> Leaves:
        outcome = run.outcomes[caller]
        return self.masks.reply(outcome and outcome.reading.value)

    def claim_as_read(self, run: Run, caller: int) -> Claim:
        return self.claims.of(outcome) if (outcome := run.outcomes[caller]) else False

    def claim(self, run: Run, caller: int) -> Claim:
        claim = self.claim_as_read(run, caller)
        if claim is None and self._unlinked(run, caller) in self.callers[caller].next_numbers:
            return True
        return claim

    def fit(self, play: Play) -> Fit:
        """How well the best serial run explains this one."""
        for caller, outcome in enumerate(play.outcomes):
            if _met_a_lock(outcome) and self.claim(play.run, caller) in self.callers[caller].excused:
                return Fit.YES  # that is its known finding again, or the caller will try again
        if any(outcome.left_open for outcome in play.outcomes):
            return Fit.NO
        fits = [fit for serial, fit in self._explanations(play) if not self.work.surplus(play.run, serial)]
        return max(fits, default=Fit.NO)

    def escaped(self, play: Play) -> frozenset[str]:
        """The surplus outside calls, if a serial run matches this play in all else."""
        surpluses = [self.work.surplus(play.run, serial) for serial, _ in self._explanations(play)]
        return frozenset(map(escapes.name_of, min(surpluses, key=len, default=())))

    def _explanations(self, play: Play) -> Iterator[tuple[Run, Fit]]:
        """The serial runs that have this play's state, and whose replies may match too."""
        left = self.masks.key(play.state), play.state.damage
        for serial, *_ in self.runs.values():
            if (self.masks.key(serial.state), serial.state.damage) == left:
                if fit := min(self._reply_fit(play, serial, caller) for caller in (0, 1)):
                    yield serial, fit

    def _reply_fit(self, play: Play, serial: Run, caller: int) -> Fit:
        about, outcome, in_order = self.callers[caller], play.outcomes[caller], serial.outcomes[caller]
        ours, theirs = (self.masks.reply_in(run, caller) for run in (play.run, serial))
        differing = _varying([ours, theirs]) - about.by_chance
        if in_order and outcome.manner == in_order.manner and not differing:
            return Fit.YES
        if not about.may_lose and not _met_a_lock(outcome):
            return Fit.NO
        claims = {self.claim(play.run, caller), self.claim(serial, caller)}
        if False in claims:
            return min(FAILS[claim] for claim in claims)
        if differing & about.by_order:
            return Fit.NO if True in claims else Fit.UNCLEAR
        return Fit.UNCLEAR if None in claims else Fit.YES

    def is_suspect(self, play: Play) -> bool:
        return play.trouble is not None or self.fit(play) is not Fit.YES

    def extent(self, play: Play) -> Extent:
        extents = [self.masks.extent(play.state, self.runs[order][0].state) for order in BOTH_ORDERS]
        return min(extents, key=lambda extent: len(extent.missing))


def _met_a_lock(outcome: Outcome) -> bool:
    return any(statement.under_fault for statement in outcome.statements)


def _varying(examples: Sequence[Leaves]) -> set[replies.Path]:
    paths = {path for some in examples for path in some}
    return {path for path in paths if len({some.get(path) for some in examples}) > 1}


def _without_numbers(leaves: Leaves) -> str:
    return re.sub(r"-?\d+", "1", repr(leaves))


class RaceJudge:
    """Judges the search for one pair, as far as it has got. The findings belong to the pair's first case."""

    def __init__(self, history: RaceHistory, serial_runs: SerialRuns, policy: Policy) -> None:
        self.history, self.pair, self.serial, self.policy = history, history.pair, serial_runs, policy

    def judgement(self) -> Judgement:
        judgement = Judgement(verdicts.Gate.RACES, self.history.trials, masked=self.serial.masks.columns)
        if doubts := self.doubts_about_serial():
            return judgement._replace(doubts=doubts)
        found = list(self.findings())
        doubts = list(islice(self._doubts(), 1)) if all(is_listed for _, is_listed in found) else []
        return judgement._replace(findings=[finding for finding, _ in found], doubts=doubts)

    def doubts_about_serial(self) -> list[errors.Doubt]:
        """Why no schedule can be compared with the serial runs, if that is so."""
        pair = self.pair
        for play in self.history.serial:
            if play.trouble:
                return [self._in_this_race(play.trouble, play.schedule)]
        for trial in (*pair.alone[0].clean_runs, *pair.alone[1].clean_runs):
            if doubt := unjudgeable(trial.outcome, trial.state):
                return [self._in_this_race(doubt)]
        for each, usual in zip(pair.alone, pair.unpaired):
            clean = each.clean
            if clean.outcome.manner != usual.outcome.manner or clean.state.changed != usual.state.changed:
                return [self._in_this_race(errors.because(errors.Cause.SPOILED_BY_BEFORE, each.case.id))]
        for first, again in ((runs[0], run) for runs in self.serial.runs.values() for run in runs[1:]):
            if doubts := list(instability(first.state, again.state, self.serial.masks, self.policy.volatile)):
                return list(map(self._in_this_race, doubts))
        return []

    def findings(self) -> Iterator[tuple[Finding, bool]]:
        """Yield findings, the shortest first, each with whether it is known. Stop after the first new one."""
        seen = set()
        for play in sorted(self.history.plays, key=lambda p: (len(p.schedule.preemptions), len(p.order))):
            if play.trouble or self.serial.fit(play) is not Fit.NO:
                continue
            verdict, extent = verdicts.Verdict.RACE, self.serial.extent(play)
            if any(outcome.left_open for outcome in play.outcomes):
                verdict = verdicts.Verdict.LEFT_OPEN
            elif escaped := self.serial.escaped(play):
                verdict, extent = verdicts.Verdict.ESCAPED, extent._replace(kept=escaped)
            if (key := FindingKey(verdict, extent)) not in seen:
                seen.add(key)
                is_listed = bool(known.entries_for(self.pair.cases[0], key, self.policy))
                yield self._finding(verdict, extent, play), is_listed
                if not is_listed:
                    return

    def _doubts(self) -> Iterator[errors.Doubt]:
        for play in self.history.plays:
            if play.trouble:
                yield self._in_this_race(play.trouble, play.schedule)
            elif self.serial.fit(play) is Fit.UNCLEAR:
                runs = [play.run, *(self.serial.runs[order][0] for order in BOTH_ORDERS)]
                for run, caller in ((run, caller) for run in runs for caller in (0, 1)):
                    if (outcome := run.outcomes[caller]) and self.serial.claim(run, caller) is None:
                        question = self.serial.claims.question(outcome, self.pair.cases[caller])
                        yield self._in_this_race(question, play.schedule)
        if self.history.stopped_at is not None:
            yield self._in_this_race(errors.because(errors.Cause.TOO_MANY_SCHEDULES, self.history.stopped_at))

    def _finding(self, verdict: verdicts.Verdict, extent: Extent, play: Play) -> Finding:
        serial, message, hint = self.serial, MEANINGS[verdict], None
        if verdict is verdicts.Verdict.ESCAPED:
            message = "an outside call was made more often than in the serial run that gives this state"
            hint = "Let only the caller whose write changed a row make the call, after its commit."
        elif not play.schedule.preemptions:
            hint = "This needs no overlap: it happens when one call follows the other."
        elif serial.masks.key(play.state) in {serial.masks.key(r[0].state) for r in serial.runs.values()}:
            if not all(about.may_lose for about in serial.callers):
                hint = "A read or a refusal that meets no lock must give the reply that a serial run gives."
            elif any(outcome.needs_the_table_of_claims for outcome in play.outcomes):
                hint = SUCCESS_HINT
        name = self.pair.name_of(play.schedule)
        overlap = Overlap(name, play, [(order, serial.runs[order][0]) for order in BOTH_ORDERS])
        return Finding(verdicts.Gate.RACES, verdict, name, message, overlap=overlap, hint=hint, extent=extent)

    def _in_this_race(self, doubt: errors.Doubt, schedule: Schedule | None = None) -> errors.Doubt:
        trial = self.pair.name_of(schedule) if schedule else None
        return doubt._replace(gate=verdicts.Gate.RACES, trial=trial, partner=self.pair.cases[1].id)
