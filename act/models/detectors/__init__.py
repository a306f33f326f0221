"""Detectors: a backbone, a neck and a head, as deployed."""
