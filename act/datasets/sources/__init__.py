"""The built-in implementations of `PairSource`."""
