import pytest

from act.datasets.sources.data_config import read_data_file
from tests.helpers.datasets import get_first_error, write_file, write_small_dataset


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rgb: rgb\nlables: labels", "did you mean 'labels'"),
        ("rgb: *_V.jpg", "line 1: the file is not valid YAML"),
        ("rgb: rgb\nrgb: ir", "twice"),
        ("rgb: rgb\nlabels: labels\nLabels: old", "twice, as 'labels' and 'Labels'"),
        ("rgb: rgb\nclasses: {car: suv}\nmerge: {car: [van]}", "replaces 'merge'"),
        ("rgb: rgb\nclasses: [car, van]\ntail: [Van, bus]", "unknown classes ['bus']"),
        ("", "describes no data"),
        ("labels: labels", "set 'rgb', 'ir' or both"),
        ("rgb: [a]", "'rgb' must be a directory or a pattern, got ['a']"),
        ("rgb: nowhere", "nowhere does not exist"),
        ("rgb: labels", "contains no images"),
        ("rgb: rgb\nir: rgb", "no images pair up"),
        ("ir: ir\nthermal: {range: [9, 1]}", "'thermal' must be"),
        ("ir: ir\nlabels: labels\nlabelled: [001]", "at least two pairs"),
        ("ir: ir\nlabels: labels\ntrain: [000, 001]\nval: [001]", "in both"),
        ("ir: ir\nlabels: labels\nclasses: [car]\nignore: [Car]", "two meanings"),
    ],
)
def test_invalid_data_file_error_names_cause(tmp_path, text, message):
    write_small_dataset(tmp_path)
    assert message in get_first_error(write_file(tmp_path / "dataset.yaml", text))


def test_numbers_may_omit_the_zero_beside_their_point(tmp_path):
    (path := tmp_path / "data.yaml").write_text("ir: ir\nframe_rate: .5\nvideo_offset: {a: -2.}")
    data = read_data_file(path)
    assert (data["frame_rate"], data["video_offset"]) == (0.5, {"a": -2})
