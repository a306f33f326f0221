"""The package version, which stored files record."""

__version__ = "0.5.0"
