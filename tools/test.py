#!/usr/bin/env python3
"""The same as `act test`."""

import sys

from act.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
