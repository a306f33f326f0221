import pytest

from act.cli import main
from tests.helpers.datasets import write_small_dataset


@pytest.fixture
def summary(tmp_path, capsys):
    """The output of `act check`, with single spaces between its words."""
    path = write_small_dataset(tmp_path, val=["000"], classes=["car", "freight car", "\x1b[2Jbus"])
    assert main(["check", str(path), "--budget", "50", "--out", str(tmp_path / "out")]) == 0
    return " ".join(capsys.readouterr().out.split())


def test_summary_lists_counts_and_box_sizes(summary):
    assert "pairs 5 4 1 4 labelled 5 4 1 2 car 5 4 1 2" in summary
    assert "Box length: 37.0 px" in summary


def test_summary_escapes_name_of_class_without_labels(summary):
    assert "shows '\\x1b[2Jbus'" in summary
    assert "\x1b" not in summary
