"""The record of the labelled pairs that a model was trained and validated on."""

import msgspec


class ImageSignature(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """The identity of an image's content. It is too short to reconstruct the image from.

    Attributes:
        digest: A hash of the decoded pixels. Empty if the image is blank, absent or unreadable.
        sketch: Float16 random projections of a thumbnail, which change little under lossy
            compression and resizing. Empty also if the image has too little contrast.
    """

    digest: bytes = b""
    sketch: bytes = b""


type PairSignature = tuple[ImageSignature, ImageSignature]  # RGB, IR


class PairRecord(msgspec.Struct, frozen=True):
    """The pairs behind a model. The default describes a file that records none.

    Attributes:
        training: The labelled training pairs of its run, and of each run behind its `--init`.
        validation: The validation pairs of its run.
        annotated_count: The number of pairs that had labels in its run's data.
        is_complete: Whether `training` omits no run. Format 4 and earlier recorded no pairs.
        has_colour_ir: Whether its run's IR images had a false-colour palette.
    """

    training: tuple[PairSignature, ...] = ()
    validation: tuple[PairSignature, ...] = ()
    annotated_count: int = 0
    is_complete: bool = False
    has_colour_ir: bool = False
