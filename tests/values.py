"""Histories made of values, for the tests of judging."""

from effectgate.judge import races
from effectgate.judge.baseline import learn
from effectgate.judge.faults import judge_faults
from effectgate.model.case import Case, Expected, Origin
from effectgate.model.faults import KINDS, Fault
from effectgate.model.history import Attempt, History, Pair, Play, RaceHistory
from effectgate.model.outcome import Ending, Outcome, Raised
from effectgate.model.policy import Policy
from effectgate.model.state import UNCHANGED, Change, Listing, Part, State, Table, row_of
from effectgate.model.statement import Place, Statement
from effectgate.model.trial import Schedule, Trial
from effectgate.model.words import Clock
from effectgate.report.advice import reason_for
from effectgate.worker.replies import receive

T, TABLE = Part(None, "t"), Table(("x",), ordinary=True)
WRITE = Statement(1, "INSERT", Place(("app.py:1",)), writes=frozenset("tu"), commits=frozenset("t"))
POSITIVE = Case("yes", Expected.ACCEPTED, Origin("app.py:act"))
NEGATIVE = POSITIVE._replace(id="no", expects=Expected.REJECTED)
POLICY = Policy()
NOW = 1_800_000_000  # 2027-01-15 08:00:00 UTC
CLOCK = Clock(NOW, NOW + 5)


def change(added, removed=(), table=TABLE):
    """A row of one value may be given as that value."""
    gone, new = (
        Listing(len(rows), tuple(row_of(row if isinstance(row, tuple) else [row]) for row in rows))
        for rows in (removed, added)
    )
    return Change(table, gone, new, hash(repr((gone, new))))


def state(*values, part=T, removed=(), table=TABLE):
    return State({part: change(values, removed, table)}, {})


def returns(reply, success=None):
    reading = receive(reply).read(success)
    return Outcome(Ending.RETURNED, reply, None, reading, (WRITE,), statement_count=1, fault_fired=True)


BEFORE, AFTER, BETWEEN = UNCHANGED, state(1), state(2)
OK, NO = returns("ok"), returns("no")
RAISES = Outcome(Ending.RAISED, raised=Raised(("Error",), "", Place()), fault_fired=True)
KILLED = Outcome(Ending.KILLED, fault_fired=True)


def trial(outcome, left):
    return Trial(outcome, left, {}, clock=CLOCK)


def history(*attempts, case=POSITIVE, clean=OK, after=AFTER, again=None):
    """Each attempt, and a second clean run that differs from the first, is an outcome with a state."""
    made = tuple(Attempt(Fault(KINDS[0], WRITE), trial(*attempt), hit=1) for attempt in attempts)
    return History(case, trial(clean, after), True, repeats=(trial(*again or (clean, after)),), attempts=made)


def judged(swept, policy=POLICY):
    """At the faults gate. A negative case is beside a positive one that replies "ok"."""
    return judge_faults(swept, learn([swept, *[history()] * (not swept.case.positive)]), policy)


def judged_race(outcomes, left, serial, alone=None, trouble=None, excused=(), **more):
    """One schedule of two like callers, against the serial plays."""
    alone = alone or (history(),) * 2
    play = Play(Schedule(0, (1,)), (0, 1), outcomes, left, trouble)
    raced = RaceHistory(Pair(alone), serial, (play,), **more)
    serial_runs = races.SerialRuns(raced, learn(alone).claims, {"yes": set(excused)})
    return races.RaceJudge(raced, serial_runs, POLICY).judgement()


def words(judgement):
    return [str(finding.verdict) for finding in judgement.findings]


def reasons(judgement):
    return " ".join(reason_for(doubt, POSITIVE) for doubt in judgement.doubts)
