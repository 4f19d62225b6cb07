import sys

from effectgate import main

sys.exit(main())
