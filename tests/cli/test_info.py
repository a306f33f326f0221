import math
import re

from act.serialization import read_model_file
from tests.helpers.runs import ROOT, run_cli


def get_row(name, output):
    """Return the parameter count and the GFLOPs in the table's row `name`."""
    parameters, gflops = re.search(rf"^ *{name} .* ([\d,]+) +([\d.]+) *$", output, re.M).groups()
    return int(parameters.replace(",", "")), float(gflops)


def test_info_counts_config_without_its_data(capsys):
    assert run_cli("info", "dronevehicle/act_compact_10pct", "--size", 640, 512) == 0
    output = capsys.readouterr().out
    assert "car, truck, freight_car, bus, van" in output
    width, height = map(int, re.search(r"resized to (\d+)×(\d+)", output).groups())
    # The head is a 3×3 convolution with BatchNorm, and a 1×1 one to 7 + 5 channels, at stride 4.
    weight_count = 64 * 64 * 9 + 64 * 12
    expected_gflops = round(
        2 * weight_count * math.ceil(width / 4) * math.ceil(height / 4) / 1e9, 3
    )
    assert get_row("head", output) == (weight_count + 2 * 64 + 12, expected_gflops)


def test_info_describes_stored_model(capsys):
    path = ROOT / "tests" / "stored" / "plus_v4.safetensors"
    assert run_cli("info", path) == 0
    output = capsys.readouterr().out
    assert "model 4" in output
    tensors = read_model_file(path).tensors
    weights = [value for name, value in tensors.items() if name.endswith(("weight", "bias"))]
    assert get_row("total", output)[0] == sum(weight.numel() for weight in weights)


def test_info_describes_exported_file(capsys):
    assert run_cli("info", ROOT / "tests" / "stored" / "export_v2.onnx") == 0
    assert re.search(r"ONNX 2.*\n.*car, van, truck", capsys.readouterr().out)
