"""Run one of the package's modules in a new interpreter, whether or not the package is installed."""

import importlib
import os
import sys

if __name__ == "__main__":
    sys.path[0] = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    module = importlib.import_module(sys.argv.pop(1))
    del sys.path[0]
    module.main()
