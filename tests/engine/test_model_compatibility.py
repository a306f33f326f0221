"""Model files that this version must not load."""

import pytest

from act.engine.storage import load_model
from act.errors import InputError
from act.serialization import FORMAT_VERSIONS, read_model_file, write_model_file


def test_read_model_file_rejects_newer_version(finished_run, tmp_path, monkeypatch):
    stored = read_model_file(finished_run / "model.safetensors")
    path = tmp_path / "newer.safetensors"
    with monkeypatch.context() as patch:
        patch.setitem(FORMAT_VERSIONS, "model", 99)
        write_model_file(path, "model", stored)
    with pytest.raises(InputError, match="newer ACT"):
        read_model_file(path)


def test_load_model_rejects_foreign_type(finished_run, tmp_path):
    stored = read_model_file(finished_run / "model.safetensors")
    stored.metadata["detector"]["neck"]["type"] = "builtins.dict"
    write_model_file(path := tmp_path / "foreign.safetensors", "model", stored)
    with pytest.raises(InputError, match="outside ACT"):
        load_model(path)
