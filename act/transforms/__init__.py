"""Transforms of the form `(Pair, rng) -> Pair`. None reads a file."""
