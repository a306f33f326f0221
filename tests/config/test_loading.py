import math
import sys
from pathlib import Path

import pytest

from act.config import loading
from act.config.loading import ActConfig, read_config_file
from act.errors import InputError


@pytest.fixture(autouse=True)
def temporary_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_custom_import_beside_config_can_import_its_sibling(tmp_path):
    (tmp_path / "config.py").write_text("custom_imports = dict(imports=['custom_component'])")
    (tmp_path / "custom_component.py").write_text("from custom_sibling import VALUE")
    (tmp_path / "custom_sibling.py").write_text("VALUE = 3")
    read_config_file(tmp_path / "config.py")
    assert sys.modules.pop("custom_component").VALUE == sys.modules.pop("custom_sibling").VALUE == 3


def test_saved_config_finds_custom_import_beside_its_base(tmp_path):
    (tmp_path / "method").mkdir()
    (tmp_path / "method" / "base.py").write_text("custom_imports = dict(imports=['own_method'])")
    (tmp_path / "method" / "own_method.py").write_text("")
    (tmp_path / "config.py").write_text("_base_ = ['method/base.py']")
    import_path = list(sys.path)
    (tmp_path / "saved.py").write_text(read_config_file(tmp_path / "config.py").pretty_text)
    assert sys.path == [*import_path, str(tmp_path / "method")]  # for spawned data loaders

    sys.path[:] = import_path
    del sys.modules["own_method"]
    assert list(read_config_file(tmp_path / "saved.py")) == ["custom_imports"]
    assert sys.modules.pop("own_method")


def test_read_config_file_preserves_existing_import_path_entry(tmp_path, monkeypatch):
    (tmp_path / "config.py").write_text("value = 1")
    monkeypatch.syspath_prepend(tmp_path)
    import_path = list(sys.path)
    read_config_file(tmp_path / "config.py")
    assert sys.path == import_path


def test_read_config_file_suggests_shipped_config():
    with pytest.raises(InputError, match="did you mean 'demo/act_compact'"):
        read_config_file(Path("demo/act_compct"))


@pytest.mark.parametrize("relative_path", ["act/configs", "configs"], ids=["wheel", "checkout"])
def test_find_config_directory_supports_both_layouts(tmp_path, monkeypatch, relative_path):
    (tmp_path / "configs").mkdir()  # in site-packages, this would be another package's
    (tmp_path / relative_path).mkdir(parents=True, exist_ok=True)
    monkeypatch.setattr(loading.resources, "files", lambda package: tmp_path / package)
    assert loading._find_config_directory() == tmp_path / relative_path


def test_pretty_text_round_trips(tmp_path):
    values = dict(
        names={"class": ("{{{ a }}}",), "it's": [], "é": {}},
        numbers=dict(limit=-math.inf, nested=[tuple(range(40)), (list(range(40)),)]),
    )
    (tmp_path / "config.py").write_text(ActConfig(values).pretty_text, "utf-8")
    assert read_config_file(tmp_path / "config.py").to_dict() == values
