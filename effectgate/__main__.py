"""`python -m effectgate`."""

import os
import sys

# `python -m` puts the user's folder first, where a module of theirs would replace one of Python's.
sys.path[:] = [entry for entry in sys.path if entry != os.getcwd()]

from effectgate.cli import main  # noqa: E402

sys.exit(main())
