import json
import shutil

import pytest

from tests.helpers.runs import run_cli


@pytest.fixture(scope="module")
def report_directory(finished_run, tmp_path_factory):
    """The report of one run named act, with its pseudo-labels evaluated."""
    directory = tmp_path_factory.mktemp("report")
    run = shutil.copytree(finished_run, directory / "runs" / "act")
    assert run_cli("pseudo-labels", run) == 0
    assert run_cli("report", directory / "runs", "--out", directory / "out") == 0
    return directory / "out"


def test_report_of_records_equals_report_of_runs(report_directory, tmp_path):
    assert run_cli("report", report_directory / "records", "--out", tmp_path) == 0
    for name in ("table.md", "table.csv", "table.tex", "pseudo_labels.png"):
        assert (tmp_path / name).read_bytes() == (report_directory / name).read_bytes()


def test_record_contains_pseudo_label_metrics(report_directory):
    metrics = json.loads((report_directory / "records" / "act.json").read_text())["pseudo_labels"]
    assert (metrics["split"], metrics["pairs"]) == ("unlabelled", 8)
    assert list(metrics["paths"]) == ["rgb", "ir", "fused"]


def test_record_contains_no_path(report_directory, demo):
    assert str(demo.parent) not in (report_directory / "records" / "act.json").read_text()


def test_report_skips_unfinished_run(finished_run, tmp_path, capsys):
    for name in ("act", "interrupted"):
        shutil.copytree(finished_run, tmp_path / "runs" / name)
    (tmp_path / "runs" / "interrupted" / "metrics.json").unlink()
    assert run_cli("report", tmp_path / "runs", "--out", tmp_path / "out") == 0
    assert "interrupted is not finished" in capsys.readouterr().out
    assert [path.name for path in (tmp_path / "out" / "records").iterdir()] == ["act.json"]
