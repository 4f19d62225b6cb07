"""Let each worker import once what every call would import anew, if no call can tell the difference."""

from collections.abc import Sequence

from effectgate.model.errors import CannotRun
from effectgate.model.finding import Result
from effectgate.model.statement import verb
from effectgate.model.trial import Clean, Trial
from effectgate.runner.runner import Lab
from effectgate.runner.slots import Bench
from effectgate.worker.protocol import Call


def with_libraries(lab: Lab, results: Sequence[Result]) -> Lab:
    """A lab that does so, or else this one."""
    libraries = tuple(dict.fromkeys(name for result in results for name in result.clean.outcome.libraries))
    if not libraries or not lab.start.imports_once:
        return lab
    eager = lab._replace(start=lab.start._replace(libraries=libraries))

    def runs_as_before(bench: Bench, result: Result) -> bool:
        # The call may have stubbed something first, and a module that comes too early keeps the real one.
        call = Call(result.case.arguments, lifts_no_guard=True)
        try:
            return _course(eager.run(bench, Clean(result.case.id), call)) == _course(result.clean)
        except CannotRun:
            return False

    spare = [results[0]] * (len(lab.pool.benches) - len(results))  # so that all workers import side by side
    if all(lab.pool.map(runs_as_before, [*results, *spare], until=lambda is_same: not is_same)):
        return eager
    lab.pool.close()
    return lab


def _course(trial: Trial) -> object:
    outcome = trial.outcome
    statements = [(verb(s.sql), s.place.shown(), s.writes, s.commits) for s in outcome.statements]
    return trial.outline, outcome.manner, outcome.left_open, statements
