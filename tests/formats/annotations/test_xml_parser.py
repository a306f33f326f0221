import pytest

from tests.helpers.annotation_files import assert_file_error, format_robndbox, format_voc


@pytest.mark.parametrize("text", ["", format_robndbox(0.5)[:-20]], ids=["empty", "truncated"])
def test_read_xml_rejects_malformed_file(tmp_path, text):
    assert_file_error(tmp_path, "000.xml", text, "not valid XML")


@pytest.mark.parametrize(
    "text",
    [
        '<!DOCTYPE a SYSTEM "a.dtd">' + format_voc("", "&n;"),
        '<!DOCTYPE a [<!ENTITY n "car">]>' + format_robndbox(0).replace("car", "&n;"),
    ],
    ids=["external", "internal"],
)
def test_read_xml_rejects_entities(tmp_path, text):
    assert_file_error(tmp_path, "000.xml", text, "entities")


def test_read_xml_counts_blank_lines_before_declaration(tmp_path):
    text = '\n\n<?xml version="1.0"?>' + format_voc("")
    assert_file_error(tmp_path, "000.xml", text, "line 4: the object has no geometry")
