"""Import a call's libraries once in each worker, and not in each trial, if that changes no call."""

from collections.abc import Sequence

from effectgate.model import errors, finding, statement
from effectgate.model.trial import Clean, Trial
from effectgate.runner.runner import Runner
from effectgate.runner.slots import Slot
from effectgate.worker.protocol import Call


def with_libraries(runner: Runner, results: Sequence[finding.Result]) -> Runner:
    """Return a runner whose workers import the libraries first, or else the same runner."""
    libraries = tuple(dict.fromkeys(name for result in results for name in result.clean.outcome.libraries))
    if not libraries or not runner.start.imports_once:
        return runner
    eager = runner._replace(start=runner.start._replace(libraries=libraries))

    def runs_as_before(slot: Slot, result: finding.Result) -> bool:
        # The call may stub a function before its import. A module that is imported first keeps the real one.
        call = Call(result.case.arguments, lifts_no_guard=True)
        try:
            return _course(eager.run(slot, Clean(result.case.id), call)) == _course(result.clean)
        except errors.CannotRun:
            return False

    spare = [results[0]] * (len(runner.pool.slots) - len(results))  # so that all workers import side by side
    if all(runner.pool.map(runs_as_before, [*results, *spare], until=lambda is_same: not is_same)):
        return eager
    runner.pool.close()
    return runner


def _course(trial: Trial) -> object:
    outcome = trial.outcome
    statements = [(statement.verb(s.sql), s.place.shown(), s.writes, s.commits) for s in outcome.statements]
    return trial.outline, outcome.manner, outcome.left_open, statements
