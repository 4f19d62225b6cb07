"""Python runs this as it starts, since `effectgate watch` puts this folder on PYTHONPATH.

Any Python that the command starts gets here, however old it is.
"""

import importlib.util
import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if entry != HERE]
functions, _, folder = os.environ.get("EFFECTGATE_WATCH", "").partition(";")

if os.access(folder, os.W_OK):  # a process may outlive the run
    is_recent = sys.version_info >= (3, 11)
    open(os.path.join(folder, "started" if is_recent else "too-old"), "w").close()
    if is_recent:
        spec = importlib.util.spec_from_file_location("launch", os.path.join(HERE, "..", "..", "launch.py"))
        assert spec and spec.loader
        launch = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(launch)
        launch.load("effectgate.watch.calls").install(folder, functions.split())

# This file has taken the place of the system's or the project's own.
this = sys.modules.pop(__name__)
if importlib.util.find_spec(__name__):
    importlib.import_module(__name__)
else:
    sys.modules[__name__] = this
