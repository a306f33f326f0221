"""Implementations of `Predictor`."""
