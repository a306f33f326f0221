import ast
import os
import pkgutil
import subprocess
import sys

import pytest

from tests.helpers.runs import ROOT


@pytest.mark.parametrize(
    ("modules", "slow_dependency"),
    [
        ("act.cli", "torch"),
        ("act.diagnostics.report, act.diagnostics.alignment, act.config.auto_config", "torch"),
        ("act.ops", "mmengine"),
        ("act.formats.videos", "av"),
    ],
)
def test_import_does_not_load_a_slow_dependency(modules, slow_dependency):
    code = f"import sys, {modules}; sys.exit({slow_dependency!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_exported_file_runs_without_torch_or_mm_libraries(demo, tmp_path):
    path = str(ROOT / "tests" / "stored" / "export_v3.onnx")
    rgb, ir = (str(demo / modality / "0000.jpg") for modality in ("rgb", "ir"))
    (data_path := tmp_path / "data.yaml").write_text(f"rgb: {demo / 'rgb'}\nir: {demo / 'ir'}\n")
    commands = [
        ["--rgb", rgb, "--ir", ir, "--score", "0", "--format", "yolo", "cvat", "xanylabeling"],
        ["--data", str(data_path), "--no-adapt", "--no-pictures"],
    ]
    code = f"""
import sys, act.cli
for index, options in enumerate({commands!r}):
    assert act.cli.main(["predict", {path!r}, "--out", f"out{{index}}", *options]) == 0
result = act.Detector.load({path!r})({rgb!r}, {ir!r}, score=0)
assert len(result) and result.plot().any()
slow_modules = "torch mmengine mmcv mmdet mmrotate timm scipy matplotlib av".split()
sys.exit(" ".join(sys.modules.keys() & slow_modules) or None)
"""
    environment = dict(os.environ, PYTHONPATH=os.pathsep.join([str(ROOT), *sys.path]))
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True)


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("benchmarks/**/*.py")), ids=lambda path: path.stem
)
def test_names_that_a_benchmark_imports_from_act_exist(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "act":
            for alias in node.names:
                pkgutil.resolve_name(f"{node.module}.{alias.name}")
