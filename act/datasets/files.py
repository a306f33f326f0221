"""The public import path of `read_image`."""

from act.formats.images import read_image

__all__ = ["read_image"]
