"""The interface of dense heads that predict objectness separately from the class."""

from typing import NamedTuple, Protocol, runtime_checkable

from torch import Tensor

from act.errors import InputError
from act.structures.batch import Detections


class Proposals(NamedTuple):
    """Class-agnostic detections.

    Attributes:
        boxes: (N, 5), in input pixels.
        objectness: (N), from 0 to 1: the factor that all of a box's class scores have in common.
        logits: The class logits (N, classes).
    """

    boxes: Tensor
    objectness: Tensor
    logits: Tensor

    def select(self, index: Tensor) -> "Proposals":
        """Return the proposals at `index`, which is a mask or a tensor of indices."""
        return Proposals(*(values[index] for values in self))


@runtime_checkable
class ObjectnessHead(Protocol):
    """What `CloseUpHead` and `VehicleLabels` need of a `DenseHead`. `CentreHead` implements it."""

    nms_iou: float

    def find_proposals(self, outputs: list[Tensor], threshold: float) -> list[Proposals]:
        """Return each image's proposals whose objectness is at least `threshold`."""

    def decode_all_proposals(self, outputs: list[Tensor]) -> Proposals:
        """Return a proposal for each position of the batch, in static shapes."""

    def decode_peaks(
        self, outputs: list[Tensor], threshold: Tensor
    ) -> tuple[Proposals, Tensor, int]:
        """Return one image's `find_proposals`, their position indices (N), and the position count.

        This form exports. Not every runtime accepts an empty tensor, so position 0 is always
        included, with an objectness of 0 unless it is a proposal.
        """

    def compute_scores(self, proposals: Proposals) -> Tensor:
        """Combine the objectness and the logits into class scores (N, classes)."""

    def best(self, boxes: Tensor, scores: Tensor, threshold: float) -> Detections:
        """Select the top candidates, as `DenseHead.best` does."""


def require_objectness(head: object, component_name: str, remedy: str) -> ObjectnessHead:
    """Return `head`, or raise an `InputError` for `component_name` if it has no objectness."""
    if not isinstance(head, ObjectnessHead):
        raise InputError(
            f"{component_name} needs a head that predicts objectness, such as CentreHead, but "
            f"model.detector.head.type is {type(head).__name__}: {remedy}"
        )
    return head
