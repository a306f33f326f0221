import pytest
import torch

from act.engine.monitors import PseudoLabelMonitor
from tests.helpers.runs import FAULT_CONFIG, read_weights, run_training


def test_non_finite_step_is_skipped(demo, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("INJECTED_FAULT", "NaN in step 4")
    assert run_training(demo, tmp_path, config=FAULT_CONFIG) == 0
    assert "Step 4 is skipped: labelled/object" in capsys.readouterr().out
    assert all(tensor.isfinite().all() for tensor in read_weights(tmp_path).values())


def test_consecutive_non_finite_steps_stop_run(demo, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("INJECTED_FAULT", "NaN in every step")
    options = "--cfg-options", "train_cfg.epoch_steps=20", "train_cfg.burn_in=15"
    assert run_training(demo, tmp_path, *options, config=FAULT_CONFIG) == 1
    message = capsys.readouterr().err.partition("At step 10, labelled/object")[2]
    labelled_stems = (tmp_path / "labelled.txt").read_text().split()
    assert sum(stem in message for stem in labelled_stems) == 2


def test_out_of_memory_error_names_settings(demo, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("INJECTED_FAULT", "out of memory")
    assert run_training(demo, tmp_path, config=FAULT_CONFIG) == 1
    assert "out of memory: lower labelled_pairs" in capsys.readouterr().err


def test_too_few_pseudo_labels_are_reported_once(demo, tmp_path, capsys):
    assert run_training(demo, tmp_path, "--cfg-options", "model.teaching.threshold=0.9") == 0
    assert capsys.readouterr().out.count("too few pseudo-labels") == 1


@pytest.mark.parametrize(("count", "warning_count"), [(1.5, 0), (60, 1)])
def test_too_many_pseudo_labels_are_reported_once(count, warning_count):
    messages = []
    monitor = PseudoLabelMonitor(messages.append)
    for _ in range(500):
        monitor.record_step(dict(pseudo_labels=torch.tensor(count), labels=torch.tensor(3.0)))
    assert len(messages) == warning_count
    assert all("raise model.teaching.threshold" in message for message in messages)
