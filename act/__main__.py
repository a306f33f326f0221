"""`python -m act`."""

from act.cli import run_process

if __name__ == "__main__":  # a spawned worker imports this module too
    run_process()
