#!/usr/bin/env python3
"""The same as `act train`."""

from act.cli import run_process

if __name__ == "__main__":
    run_process("train")
