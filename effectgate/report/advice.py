"""The words for each cause of an inconclusive result, with the remedy for a suite and for watch."""

from collections import Counter
from typing import NamedTuple

from effectgate.model.case import Case
from effectgate.model.errors import Cause, Doubt
from effectgate.model.finding import Report

IGNORE = "leave its table out with --ignore, or check this call with a suite"
REPEATABLE = "make the code repeatable"
ONLY_SQLITE3 = "only sqlite3 and its copies are seen, in the call's own process"
UNSEEN = f"{ONLY_SQLITE3}, so use --gate effects", f"{ONLY_SQLITE3}, so check this call with a suite"
NO_THREADS = "the call waits for a thread or a task, or hands work to it, and a trial has none of the test's"
NO_THREADS_REMEDY = "mock that in the test, or name what the thread calls with --function"


class Advice(NamedTuple):
    """In each text, {0} stands for the doubt's first fact."""

    problem: str
    remedy: str = ""
    under_watch: str = ""  # if the remedy is another there
    word: str = "other"  # by which watch's report counts it


ADVICE = {
    Cause.TIMED_OUT: Advice(
        "the call timed out after {0:g} s",
        "raise --timeout, or look for an endless wait or a thread that never ends",
    ),
    Cause.DIED: Advice("the process ended with status {0} and no reply", "let it raise an exception instead"),
    Cause.UNREADABLE: Advice("the state could not be read ({0})", 'list that table under "ignore"', IGNORE),
    Cause.MISSED_STATEMENT: Advice("the code took another path, so a fault missed its statement", REPEATABLE),
    Cause.UNCLEAR_REPLY: Advice("it is unclear whether {0} claims success", word="unclear"),
    Cause.NOTHING_TO_COMPARE: Advice(
        '"before" writes again to each table that the call changes, so a repeat can\'t be judged',
        'let it add only what is absent, or move that to "setup"',
    ),
    Cause.LATE_WRITE: Advice(
        "{0} wrote after the reply, at {1}",
        'wait for it before replying, or list its table under "ignore"',
        f"wait for it before replying, {IGNORE}",
        "thread",
    ),
    Cause.LATE_CALL: Advice(
        "{0} called {2} after the reply, at {1}",
        'wait for it before replying, or list the function that starts it under "outside"',
        word="thread",
    ),
    Cause.VALUES_VARY: Advice(
        "clean runs differ in {0}", f"{REPEATABLE} or, if that value need not be checked, {{1}}", IGNORE
    ),
    Cause.ROWS_VARY: Advice("clean runs differ in the rows of {0}", f'{REPEATABLE}, or use "ignore"', IGNORE),
    Cause.ENDINGS_VARY: Advice("clean runs differ in how they end", REPEATABLE),
    Cause.STATEMENTS_VARY: Advice(
        "the code took another path in a second clean run, so a fault may miss its statement",
        "make it run the same statements each time",
    ),
    Cause.FIRST_RUNS_DIFFERED: Advice("the first two clean runs differed", "run it again"),
    Cause.OTHER_DRIVER: Advice("the code opens the database through {0}", *UNSEEN, "driver"),
    Cause.NO_STATEMENT: Advice("the call ran no statement that could be seen", *UNSEEN),
    Cause.UNSEEN_CHANGE: Advice("{0} was changed by no statement that could be seen", *UNSEEN),
    Cause.NO_SUCCESS: Advice("no positive case shows what success looks like", 'fix one, or set "success"'),
    Cause.REJECTION_LOOKS_ACCEPTED: Advice(
        "this request must be rejected, and gets the reply of a success",
        'if that is meant, state its "response", or make the case positive with "state": {{}}',
    ),
    Cause.NO_PARTNER: Advice("no positive case reached this gate to race it with", "select one that passes"),
    Cause.IMPORT_WRITES: Advice(
        "each import changes the database anew", 'move that to "setup", or use "ignore"'
    ),
    Cause.SPOILED_BY_BEFORE: Advice(
        'once "before" has run for both callers, {0} ends otherwise or changes other tables',
        'keep the second run of "before" from undoing the first, as a new login may',
    ),
    Cause.ENDLESS_RETRIES: Advice(
        "the callers keep retrying", "roll back before a retry, or bound the retries"
    ),
    Cause.TOO_MANY_SCHEDULES: Advice("the search stopped at {0:,} schedules", "use smaller cases"),
    Cause.GUARD: Advice("{0}", "mock that in the test, or check this call with a suite", word="guard"),
    Cause.TEMP_OR_ATTACHED: Advice("{0}, which a trial can't copy", "use a suite", word="temp-or-attach"),
    Cause.CANNOT_REDIRECT: Advice(
        "with {0}, a trial can't use a connection that was open before the call", "use a suite", word="driver"
    ),
    Cause.CONNECTION_IN_USE: Advice(
        "another thread was using its connection as the call began", word="thread"
    ),
    Cause.LOST_THREAD: Advice(NO_THREADS, NO_THREADS_REMEDY, word="thread"),
    Cause.PERHAPS_LOST_THREAD: Advice("it timed out after {0:g} s", f"perhaps {NO_THREADS}", word="thread"),
    Cause.BACKGROUND_WRITE: Advice(
        "this thread or task wrote to {0}, perhaps to finish a call's work",
        "name what it calls with --function, or leave the table out with --ignore",
        word="thread",
    ),
    Cause.OVERLAPPING_CALL: Advice(
        "it overlaps another call, and only one at a time is swept", "race them in a suite", word="thread"
    ),
    Cause.HIDDEN_COMMITS: Advice(
        "the call's writes are left to a transaction that it does not end, such as a fixture's",
        "let the test commit for real, or name the function that commits",
        word="fixture",
    ),
    Cause.UNLIKE_THE_REAL_CALL: Advice(
        "a clean trial {0}", "it may need a thread, a socket or a process of the test's", word="differs"
    ),
    Cause.COULD_NOT_RUN: Advice("{0}"),
}


def reason_for(doubt: Doubt, case: Case) -> str:
    """The problem and its remedy, in one line."""
    advice = ADVICE[doubt.cause]
    remedy = (case.is_watched and advice.under_watch) or advice.remedy
    reason = "; ".join(filter(None, [advice.problem, remedy])).format(*doubt.facts)
    if doubt.cause is Cause.UNCLEAR_REPLY:
        reason += _how_to_settle(case, *doubt.facts[1:])
    context = f"with {doubt.partner}: " if doubt.partner else "in the repeat, " * doubt.is_of_the_repeat
    return context + reason


def causes_in(report: Report) -> dict[str, int]:
    """How many cases are inconclusive, by the word for each cause."""
    words = [{ADVICE[doubt.cause].word for doubt in result.judgement.doubts} for result in report.results]
    return dict(sorted(Counter(word for some in words for word in some).items()))


def _how_to_settle(case: Case, success: object = None, mark: object = None, lacks_it: object = False) -> str:
    """`success` is a clean reply. `mark` is a part of every success, and the unclear reply may lack it."""
    if not success or case.is_watched:
        return f", where a success is {success}" if success else ""
    source = case.origin.call.rpartition(":")[0] or "app.py"
    function = f'"success": "{source}:succeeded", a function of the reply that returns True or False'
    remedy, line = f"Put this in the suite: {function}", f'put this in the suite: "success": {mark}'
    if mark and lacks_it:
        remedy = f"If it is a failure, {line}"
    elif mark:
        remedy = f"If it is a failure, add {function}. If a caller takes it for a success, {line}"
    return f", where a success is {success}. {remedy}"
