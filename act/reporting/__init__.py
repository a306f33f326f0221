"""The self-contained HTML report of `act predict`."""
