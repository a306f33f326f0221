"""The speed benchmark. run.py is its entry point."""
