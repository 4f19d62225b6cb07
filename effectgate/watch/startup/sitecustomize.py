"""Python runs this as it starts, since `effectgate watch` puts this folder on PYTHONPATH.

Any Python that the command starts gets here, however old it is. `WatchedCommand.mark` reads its marks.
"""

import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if entry != HERE]
functions, _, folder = os.environ.get("EFFECTGATE_WATCH", "").partition(";")
is_recent = sys.version_info >= (3, 11)


def leave_mark(name, text):  # type: ignore[no-untyped-def]  # Python 2 has no annotations
    try:
        os.symlink(text, os.path.join(folder, name))
    except OSError:  # another process has left it
        pass


if os.access(folder, os.W_OK) and is_recent:  # a process may outlive the run, and its folder
    loaded_without_us = set(sys.modules)
    try:
        import importlib.util

        spec = importlib.util.spec_from_file_location("launch", os.path.join(HERE, "..", "..", "launch.py"))
        assert spec and spec.loader
        launch = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(launch)
        launch.load("effectgate.watch.agent.intercept").install(folder, functions.split())
        sys.modules["effectgate.worker.patch.shadowing"].set_aside(set(sys.modules) - loaded_without_us)
    except Exception as error:
        leave_mark("failure", sys.executable + ": " + repr(error)[:1000])  # type: ignore[no-untyped-call]
elif os.access(folder, os.W_OK):
    import atexit

    # Only if it has used SQLite, since tox starts each Python that it finds, to ask for its version.
    atexit.register(lambda: "_sqlite3" in sys.modules and leave_mark("too-old", sys.executable))  # type: ignore[no-untyped-call]

# This file has taken the place of the system's or the project's own.
this = sys.modules.pop(__name__)
try:
    __import__(__name__)
except ImportError as error:
    sys.modules[__name__] = this
    if __name__ not in str(error):
        raise
