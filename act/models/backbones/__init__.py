"""Backbones that extend `TwoStreams`."""
