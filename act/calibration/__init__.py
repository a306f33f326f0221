"""RGB-to-IR camera geometry: estimating it, and mapping a pair into one reference frame."""
