"""The command line's grammar, its usage errors, and the printing of other errors."""

import dataclasses
import functools
import shlex
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from torch.utils.data import DataLoader

from act.cli import main
from act.cli.options import ConfigOptions
from act.errors import CorruptImageError, InputError
from tests.helpers.runs import ROOT


def collect_values(values):
    """Flatten option groups to the values that are set."""
    flattened = []
    for value in values:
        if dataclasses.is_dataclass(value):
            flattened += collect_values(vars(value).values())
        elif value is not None and value is not False and value != ():
            flattened.append(value)
    return flattened


@pytest.fixture
def replace_command(monkeypatch):
    """A function that replaces a command's body, and keeps its signature."""

    def patch_command(name, body):
        module = import_module(f"act.cli.{name.replace('-', '_')}")
        monkeypatch.setattr(module, "run_command", functools.wraps(module.run_command)(body))

    return patch_command


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("train a.py --seed 3", [Path("a.py"), 3]),
        ("train --seed=3 a.py", [Path("a.py"), 3]),
        ("train --resume a.py --resume", [Path("a.py"), True]),
        ("train --seed 1 a.py --seed 2", [Path("a.py"), 2]),
        ("train none --prior null", [Path("none"), "null"]),
        ("train @a.py --work-dir [b]", [Path("@a.py"), Path("[b]")]),
        ("""train '{"a":1}' --data '["b"]'""", [Path('{"a":1}'), Path('["b"]')]),
        ("train --work-dir=-b -- -a.py", [Path("-a.py"), Path("-b")]),
        ("train a.py --cfg-options A=1 B=2", [Path("a.py"), ("A=1", "B=2")]),
        ("train --cfg-options=A=1 a.py --cfg-options B=2", [Path("a.py"), ("A=1", "B=2")]),
        ("train --cfg-options A=1 --seed 3 a.py", [Path("a.py"), ("A=1",), 3]),
        ("test a.py --split none m", [Path("a.py"), Path("m"), "none"]),
        ("test m --data d.yaml", [Path("m"), Path("d.yaml")]),
        ("predict m --offset -1.5", [Path("m"), -1.5]),
        ("predict m --rgb [ab]*.jpg", [Path("m"), "[ab]*.jpg"]),
        (
            "predict --format=yolo m --format X-AnyLabeling cvat",
            [Path("m"), ("yolo", "xanylabeling", "cvat")],
        ),
        ("export --size 1 2 m --size 64 32", [Path("m"), (64, 32)]),
        ("report a --out o b", [Path("a"), Path("b"), Path("o")]),
    ],
)
def test_main_parses_arguments(replace_command, command_line, expected):
    argv = shlex.split(command_line)
    actual = []
    replace_command(argv[0], lambda *args, **kwargs: actual.extend([*args, *kwargs.values()]))
    assert main(argv) == 0
    assert collect_values(actual) == expected


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("", "a command is required"),
        ("tran a.py", 'Did you mean "train"'),
        ("train", "a config, or a data file as --data, is required"),
        ("train a.py b.py", "b.py"),
        ("train a.yaml --data b.yaml", "expected one data file"),
        ("train a.py --work-dri b", "Did you mean --work-dir"),
        ("train a.py --work-dir", "--work-dir requires an argument"),
        ("train a.py --version", "--version"),
        *(
            (f"train a.py --seed {text}", f"--seed must be an integer, got '{text}'")
            for text in ("none", "null", "2.5", "1e3", "0x10")
        ),
        ("train a.py --seed -1", "--seed"),
        ("train a.py --subset-seed 2147483648", "--subset-seed"),
        ("train a.py --budget none", "--budget"),
        *(
            (f"{command} {flag}={text}", f"{flag} must be a finite number, got '{text}'")
            for command, flag in (("train a.py", "--budget"), ("predict m", "--offset"))
            for text in ("nan", "-inf", "1e999")
        ),
        ("predict m --score NaN", "--score must be a finite number"),
        ("train a.py --cfg-options budget.percent=nan", "sets budget.percent to nan"),
        ("train a.py --budget 5 --labelled b.txt", "mutually exclusive"),
        ("train a.py --cfg-options", "--cfg-options requires an argument"),
        ("train a.py --cfg-options A=1 B", "takes KEY=VALUE, got 'B'"),
        ("test", "[CONFIG] MODEL"),
        ("test m", "a config, or a data file as --data, is required"),
        ("test a.py m --reference none", "--reference"),
        ("predict m --score none", "--score"),
        ("predict m --format coco", "got 'coco'"),
        ("export m --size 2.5 3", "--size must be an integer"),
        ("export m --size 0 3", "--size"),
        ("pseudo-labels run --pairs 0", "--pairs"),
        ("report", "at least one run"),
        ("sweep --seed=1", "a plan file is required"),
        ("demo --data a.yaml", "generates its data"),
    ],
)
def test_main_reports_usage_error_on_one_line(capsys, command_line, message):
    assert main(shlex.split(command_line)) == 2
    output = capsys.readouterr()
    (line,) = output.err.splitlines()
    assert line.startswith("error: ") and message in line and line.endswith("--help`)")
    assert not output.out


def test_main_prints_user_text_literally_in_usage_error(capsys):
    assert main(["train", "a.py", "--seed", "[/bold]:smile:\x1b[2J\nb"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert r"'[/bold]:smile:\x1b[2J b'" in line


def test_main_imports_nothing_slow_for_help_and_usage_errors(tmp_path):
    (plan_path := tmp_path / "plan").write_text("run a.py\n")
    program = f"""
import sys
from act.cli import main
assert main(["--help"]) == main(["--version"]) == main(["test", "--help"]) == 0
assert main(["train"]) == main(["train", "a.py", "--seed", "2.5"]) == main(["report"]) == 2
assert main(["sweep", {str(plan_path)!r}, "--sed", "1"]) == 2
assert not {{"numpy", "torch", "mmengine"}} & sys.modules.keys()
"""
    result = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-1.5", -1.5),
        ("None", None),
        ("none", "none"),
        ("false", False),
        ("a=b", "a=b"),
        ("'car'", "car"),
        ("car,van", ["car", "van"]),
        ('["car", "van"]', ["car", "van"]),
        ("[(1,2),(3,4)]", [(1, 2), (3, 4)]),
        ('{"a":1}', '{"a":1}'),
    ],
)
def test_build_request_parses_cfg_options_as_mmengine_does(text, expected):
    request = ConfigOptions(cfg_options=("key=0", f"key={text}")).build_request(Path("a.py"))
    assert request.overrides == {"key": expected}


def test_build_request_rejects_unbalanced_brackets():
    with pytest.raises(InputError, match="cannot parse --cfg-options"):
        ConfigOptions(cfg_options=("key=[1,(2]",)).build_request(Path("a.py"))


class FailingDataset:
    def __init__(self, error):
        self.error = error

    def __len__(self):
        return 1

    def __getitem__(self, index):
        raise self.error


@pytest.mark.parametrize("error_type", [InputError, CorruptImageError])
def test_main_prints_input_error_from_loader_worker_on_one_line(
    replace_command, capsys, error_type
):
    dataset = FailingDataset(error_type("a.jpg is corrupt: replace it"))
    loader = DataLoader(dataset, num_workers=1, multiprocessing_context="fork")
    replace_command("demo-data", lambda directory: list(loader))
    assert main(["demo-data", "directory"]) == 1
    assert capsys.readouterr().err == "error: a.jpg is corrupt: replace it\n"
