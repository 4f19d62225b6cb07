"""The words for each cause of an inconclusive result and for each fix, in a suite and under watch."""

from collections import Counter
from collections.abc import Sequence

from effectgate.judge.blame import commits_to_blame
from effectgate.model.case import Case
from effectgate.model.errors import Cause, Doubt
from effectgate.model.finding import Finding, Report, Result
from effectgate.model.verdicts import Gate, Verdict

IGNORE = "leave its table or column out with --ignore, or check this call with a suite"
REPEATABLE = "make the code repeatable"
ONLY_SQLITE3 = "only sqlite3 and its copies are seen, in the call's own process"
UNSEEN = f"{ONLY_SQLITE3}, so use --gate effects"
USE_A_SUITE = f"{ONLY_SQLITE3}, so check this call with a suite"
NO_THREADS = "the call waits for a thread or a task, or hands work to it, and a trial has none of the test's"


# The problem, and after a semicolon its remedy. In each text, {0} stands for the doubt's first fact.
ADVICE = {
    Cause.TIMED_OUT: "the call timed out after {0:g} s; "
    "raise --timeout, or look for an endless wait or a thread that never ends",
    Cause.DIED: "the process ended with status {0} and no reply; let it raise an exception instead",
    Cause.UNREADABLE: 'the state could not be read ({0}); list that table under "ignore"',
    Cause.MISSED_STATEMENT: f"the code took another path, so a fault missed its statement; {REPEATABLE}",
    Cause.UNCLEAR_REPLY: "it is unclear whether {0} claims success",
    Cause.NOTHING_TO_COMPARE: '"before" writes again to each table that the call changes, so a repeat can\'t '
    'be judged; let it add only what is absent, or move that to "setup"',
    Cause.LATE_WRITE: "{0} wrote after the reply, at {1}; "
    'wait for it before replying, or list its table under "ignore"',
    Cause.LATE_CALL: "{0} called {2} after the reply, at {1}; "
    'wait for it before replying, or list the function that starts it under "outside"',
    Cause.VALUES_VARY: "clean runs differ in {0}; "
    f"{REPEATABLE} or, if that value need not be checked, {{1}}",
    Cause.ROWS_VARY: f'clean runs differ in the rows of {{0}}; {REPEATABLE}, or use "ignore"',
    Cause.ENDINGS_VARY: f"clean runs differ in how they end; {REPEATABLE}",
    Cause.STATEMENTS_VARY: "the code took another path in a second clean run, so a fault may miss its "
    "statement; make it run the same statements each time",
    Cause.FIRST_RUNS_DIFFERED: "the first two clean runs differed; run it again",
    Cause.OTHER_DRIVER: f"the code opens the database through {{0}}; {UNSEEN}",
    Cause.NO_STATEMENT: f"the call ran no statement that could be seen; {UNSEEN}",
    Cause.UNSEEN_CHANGE: f"{{0}} was changed by no statement that could be seen; {UNSEEN}",
    Cause.NO_SUCCESS: 'no positive case shows what success looks like; fix one, or set "success"',
    Cause.REJECTION_LOOKS_ACCEPTED: "this request must be rejected, and gets the reply of a success; "
    'if that is meant, state its "response", or make the case positive with "state": {{}}',
    Cause.NO_PARTNER: "no positive case reached this gate to race it with; select one that passes",
    Cause.IMPORT_WRITES: 'each import changes the database anew; move that to "setup", or use "ignore"',
    Cause.SPOILED_BY_BEFORE: 'once "before" has run for both callers, {0} ends otherwise or changes other '
    'tables; keep the second run of "before" from undoing the first, as a new login may',
    Cause.ENDLESS_RETRIES: "the callers keep retrying; roll back before a retry, or bound the retries",
    Cause.TOO_MANY_SCHEDULES: "the search stopped at {0:,} schedules; use smaller cases",
    Cause.GUARD: "{0}; mock that in the test, or check this call with a suite",
    Cause.TEMP_OR_ATTACHED: "{0}, which a trial can't copy; use a suite",
    Cause.CANNOT_REDIRECT: "with {0}, a trial can't use a connection that was open before the call; "
    "use a suite",
    Cause.CONNECTION_IN_USE: "another thread was using its connection as the call began",
    Cause.LOST_THREAD: f"{NO_THREADS}; mock that in the test, or name what the thread calls with --function",
    Cause.PERHAPS_LOST_THREAD: f"it timed out after {{0:g}} s; perhaps {NO_THREADS}",
    Cause.BACKGROUND_WRITE: "this thread or task wrote to {0}, perhaps to finish a call's work; "
    "name what it calls with --function, or leave the table out with --ignore",
    Cause.OVERLAPPING_CALL: "it overlaps another call, and only one at a time is swept; race them in a suite",
    Cause.HIDDEN_COMMITS: "the call's writes are left to a transaction that it does not end, such as a "
    "fixture's; let the test commit for real, or name the function that commits",
    Cause.UNLIKE_THE_REAL_CALL: "a clean trial {0}; it may need the test's threads, sockets or processes",
    Cause.SERVER_DRIVER: "the call seems to use a database server, through {0}; run it on SQLite",
    Cause.COULD_NOT_RUN: "{0}",
}
# Watch has no suite file, so these remedies take the place of those above.
UNDER_WATCH = dict.fromkeys([Cause.UNREADABLE, Cause.VALUES_VARY, Cause.ROWS_VARY], IGNORE)
UNDER_WATCH |= dict.fromkeys([Cause.OTHER_DRIVER, Cause.UNSEEN_CHANGE, Cause.NO_STATEMENT], USE_A_SUITE)
UNDER_WATCH |= {Cause.LATE_WRITE: f"wait for it before replying, {IGNORE}"}


# Under watch: what to do about each verdict. {} stands for the function.
FIXES = {
    Verdict.WRONG_STATE: "reject before the write in {}, or roll back",
    Verdict.TORN: "one transaction in {}",
    Verdict.LOST: "let an error in {} reach the reply",
    Verdict.APPLIED: "do what can fail before the commit in {}",
    Verdict.LEFT_OPEN: "roll back after an error in {}",
}
# Under watch: why each of these is only counted, to follow "since".
COUNTED = {
    "applied": "an exception or a 5xx came after the last commit, and neither says that nothing was done",
    "left-open": "a transaction was still open, and the connection's owner may yet end it",
    "wrong-response": "under a fault a rejection claimed success, or a reply had an id that was not stored",
    "first-use": "a call that failed kept only new, empty tables",
    "bookkeeping": "a GET or OPTIONS of the same URL makes the same writes to a table, which was left out",
}


def fix_for(finding: Finding, results: Sequence[Result]) -> tuple[str, str]:
    """What to do about a finding, and at which line. `results` are the calls that one fix should mend."""
    fix, own = FIXES.get(finding.verdict, "look at the writes in {}"), results[0].case.origin.holders
    if finding.verdict is Verdict.LOST and finding.gate is Gate.EFFECTS:
        fix = "commit the write in {} before the reply"
    elif finding.verdict is Verdict.TORN and len(commits_to_blame(results[0].clean)) < 2:
        fix = "roll back and stop after an error in {}"
    held = [{frame.definition for frame in result.case.origin.holders} for result in results]
    for frame in [frame for frame in own if all(frame.definition in each for each in held)] or own:
        return fix.format(f"{frame.function}()"), frame.line
    return fix.format("the code that it calls"), ""


def reason_for(doubt: Doubt, case: Case) -> str:
    """The problem and its remedy, in one line."""
    advice = ADVICE[doubt.cause]
    if case.is_watched and doubt.cause in UNDER_WATCH:
        advice = f"{advice.partition(';')[0]}; {UNDER_WATCH[doubt.cause]}"
    reason = advice.format(*doubt.facts)
    if doubt.cause is Cause.UNCLEAR_REPLY:
        reason += _how_to_settle(case, *doubt.facts[1:])
    context = f"with {doubt.partner}: " if doubt.partner else "in the repeat, " * doubt.is_of_the_repeat
    return context + reason


def causes_in(report: Report) -> dict[str, int]:
    """How many cases are inconclusive, by the word for each cause."""
    words = [{d.word for d in result.judgement.doubts if not d.known} for result in report.results]
    return dict(sorted(Counter(word for some in words for word in some).items()))


def _how_to_settle(case: Case, success: object = None, mark: object = None, lacks_it: object = False) -> str:
    """`success` is a clean reply. `mark` is a part of every success, and the unclear reply may lack it."""
    if not success:
        return ""
    if case.is_watched:
        return f", where a success is {success}; if it is a failure, give it an error status or message"
    source = case.origin.call.rpartition(":")[0] or "app.py"
    function = f'"success": "{source}:succeeded", a function of the reply that returns True or False'
    remedy, line = f"Put this in the suite: {function}", f'put this in the suite: "success": {mark}'
    if mark and lacks_it:
        remedy = f"If it is a failure, {line}"
    elif mark:
        remedy = f"If it is a failure, add {function}. If a caller takes it for a success, {line}"
    return f", where a success is {success}. {remedy}"
