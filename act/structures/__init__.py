"""The data structures that readers, transforms, losses and metrics exchange.

Their tensor forms are in `act.structures.batch`, so that reading data needs no torch.
"""

from act.structures.labels import IGNORED, Labels
from act.structures.pair import Pair

__all__ = ["IGNORED", "Labels", "Pair"]
