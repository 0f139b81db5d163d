"""`python worker.py [--workspace DIR]` is `flowbound worker`."""

import sys

from flowbound.cli import main

if __name__ == "__main__":
    main(["worker", *sys.argv[1:]])
