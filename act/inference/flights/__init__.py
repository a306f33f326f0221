"""Adapting to a flight whose cameras differ from those of training. See `docs/deploying.md`."""
