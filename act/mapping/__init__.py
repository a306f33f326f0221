"""Geo-referencing of detections, from the poses that drones record."""
