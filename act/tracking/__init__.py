"""Tracking and counting of vehicles in video."""
