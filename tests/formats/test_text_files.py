from act.formats.text_files import read_list, write_list
from tests.helpers.datasets import write_file


def test_read_list_skips_comments_and_spreadsheet_padding(tmp_path):
    text = '\ufeff001 \r\n\r\n# comment\r\n"flight 2.5";;\r\n;;\r\n003.JPG'
    path = write_file(tmp_path / "a.txt", text)
    assert read_list(path) == {1: "001", 4: "flight 2.5", 6: "003.JPG"}


def test_write_list_round_trips_special_characters(tmp_path):
    names = ["#1", "a,", "飞行/1"]
    write_list(tmp_path / "a.txt", names)
    assert list(read_list(tmp_path / "a.txt").values()) == names
