"""Matching detections to labels, the metrics that follow, and error analysis."""
