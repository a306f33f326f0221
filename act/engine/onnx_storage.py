"""Loading a file of `act export`, without torch or an MM library."""

from pathlib import Path

import msgspec

from act.engine.parts import validate_geometry_config
from act.errors import InputError
from act.inference.backends.onnx_runtime import (
    ONNX_FORMAT_VERSION,
    OnnxMetadata,
    OnnxPredictor,
    create_session,
    insert_checksum,
    select_providers,
)


def load_onnx_model(path: Path, device: str | None = None) -> OnnxPredictor:
    """Read and validate an ONNX file of any format version. See `select_providers` for `device`."""
    # Outside the `try`, so that a broken installation is reported as such.
    providers = select_providers(device)
    if not path.is_file():
        raise InputError(f"{path} is not a file: give one from `act export`")
    content = path.read_bytes()
    if insert_checksum(content) != content:
        raise InputError(f"{path} is corrupt, as its checksum does not match: copy it again")
    try:
        session = create_session(content, providers)
        values = msgspec.json.decode(session.get_modelmeta().custom_metadata_map["act"])
        is_newer = values["version"] > ONNX_FORMAT_VERSION
        metadata = None if is_newer else msgspec.convert(values, OnnxMetadata)
        if metadata and metadata.version >= 3 and not metadata.checksum:
            raise KeyError("checksum")
    except Exception:  # ONNX Runtime's exception types share no base class
        raise InputError(
            f"{path} is corrupt, or is not from `act export`: export it again"
        ) from None
    if metadata is None:
        raise InputError(f"{path} was written by a newer ACT ({values.get('act')}): upgrade ACT")
    validate_geometry_config(metadata.geometry, path)
    return OnnxPredictor(session, metadata)
