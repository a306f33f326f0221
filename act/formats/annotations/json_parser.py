"""Typed decoding of the JSON formats. Numbers may be written as strings."""

from typing import Any

import msgspec

from act.errors import InputError


def decode_document[Document](text: str, document_type: type[Document]) -> Document | None:
    """Decode a LabelMe or COCO file's text. Return None for a top-level array."""
    try:
        document = msgspec.json.decode(text, type=document_type | list[msgspec.Raw], strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(
            f"the file is not valid LabelMe or COCO JSON ({error}): repair or export it again"
        ) from None
    return None if isinstance(document, list) else document


def decode_object[Object](raw: msgspec.Raw, object_type: type[Object]) -> Object:
    """Decode one object of a document. Decoding them separately gives each its own error."""
    try:
        return msgspec.json.decode(raw, type=object_type, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"{error}: correct the object") from None


def convert_object[Object](values: dict[str, Any], object_type: type[Object]) -> Object:
    """Convert an object whose type depends on other keys, and fail as `decode_object` does."""
    return decode_object(msgspec.Raw(msgspec.json.encode(values)), object_type)
