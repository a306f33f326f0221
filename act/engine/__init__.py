"""Training: the runner, its loops and hooks, and the checkpoints and models that a run writes."""
