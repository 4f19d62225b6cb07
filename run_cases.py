"""Run a suite's cases through the gates."""

import sys

from effectgate import terminal
from effectgate.gates.running import main

if __name__ == "__main__":
    terminal.leave(main(sys.argv[1:]))
