"""Images and plots, drawn from arrays."""
