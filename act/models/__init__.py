"""Detectors, and the training-only components of ACT around them."""
