"""Sweeps over many runs, and the tables and plots that compare them."""
