from tests.helpers.annotation_files import assert_file_error


def test_labelme_reader_reports_shape_without_points(tmp_path):
    assert_file_error(tmp_path, "000.json", '{"shapes": [{"label": "car"}]}', "shape 1: .*points")
