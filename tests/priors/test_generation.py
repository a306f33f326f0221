import json
import shlex

import pytest

from act.priors.prior_file import ModelPrior
from act.priors.vlm import PROMPTS
from tests.helpers.runs import TINY_CONFIG, run_cli, run_training


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    """The default prior file is relative to the working directory."""
    monkeypatch.chdir(tmp_path)


def test_training_without_priors_prints_the_command_that_generates_them(qwen, demo, capsys):
    assert run_training(demo, "run", "--prior", qwen, "--subset-seed", 3) == 1
    _, *argv = shlex.split(capsys.readouterr().err.split("`")[1])
    assert run_cli(*argv) == 0
    assert "Made 4 priors" in capsys.readouterr().out
    header = json.loads(ModelPrior(qwen).path.read_text().splitlines()[0])
    assert (header["model"], header["prompts"]) == (qwen, PROMPTS)
    assert run_training(demo, "run", "--prior", qwen, "--subset-seed", 3) == 0


def test_prior_command_resumes_after_a_truncated_line(qwen, demo, capsys):
    argv = ["prior", TINY_CONFIG, "--data-root", demo, "--model", qwen]
    assert run_cli(*argv) == 0
    path = ModelPrior(qwen).path
    complete_text = path.read_text()
    header, first, second, third, _ = complete_text.splitlines(keepends=True)
    path.write_text(header + first + second + third[: len(third) // 2])
    assert run_cli(*argv) == 0
    assert "Made 2 priors, and 2" in capsys.readouterr().out
    assert path.read_text() == complete_text


def test_prior_command_rejects_a_directory_without_a_model(demo, tmp_path, capsys):
    assert run_cli("prior", TINY_CONFIG, "--data-root", demo, "--model", tmp_path) == 1
    assert "cannot load the model" in capsys.readouterr().err
