import pytest

from tests.helpers.annotation_files import assert_file_error


@pytest.mark.parametrize("text", ["{", "[" * 100_000], ids=["truncated", "deeply nested"])
def test_decode_document_rejects_malformed_file(tmp_path, text):
    assert_file_error(tmp_path, "all.json", text, "not valid")
