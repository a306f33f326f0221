import json
import pickle

import numpy as np
import pytest
from mmrotate.registry import DATASETS
from numpy.testing import assert_array_equal

from act.datasets.budget import Budget
from act.datasets.build import build_source, resolve_splits
from act.datasets.evaluation import ScoringPairs
from act.datasets.source import PairSource
from act.datasets.sources.data_config import read_data_file
from act.datasets.sources.synthetic import CLASSES, generate_scene
from act.errors import InputError
from benchmarks.dronevehicle_tree import write_dronevehicle_tree
from tests.helpers.datasets import write_file, write_small_dataset
from tests.helpers.runs import TINY_CONFIG, run_cli


class DuckTypedSource:
    """Generated scenes, through only the members that a custom source must have."""

    def __init__(self, root=None):
        self.classes = CLASSES

    def stems(self, split):
        return [str(number) for number in (range(8) if split == "train" else range(8, 10))]

    def has_labels(self, stem):
        return True

    def images(self, stem):
        return generate_scene(np.random.default_rng(int(stem)))[:2]

    def labels(self, stem):
        return generate_scene(np.random.default_rng(int(stem)))[2:]


class InheritingSource(DuckTypedSource, PairSource):
    pass


class DuckTypedWrapper:
    def __init__(self, source):
        self.source = build_source(source)
        for name in ("classes", "stems", "has_labels", "images", "labels"):
            setattr(self, name, getattr(self.source, name))


class InheritingWrapper(DuckTypedWrapper, PairSource):
    pass


@pytest.fixture(autouse=True)
def registered_sources(monkeypatch):
    for source_class in (DuckTypedSource, InheritingSource, DuckTypedWrapper, InheritingWrapper):
        monkeypatch.setitem(DATASETS.module_dict, source_class.__name__, source_class)


def assert_survives_pickling(source):
    """Assert that a spawned loader worker would read the same pairs as `source`."""
    splits = resolve_splits(source, Budget(count=2))
    copy = pickle.loads(pickle.dumps(source))
    assert copy.classes == source.classes
    assert copy.preprocessor == source.preprocessor
    for stem in (splits.labelled[0], splits.unlabelled[0]):
        assert_array_equal(copy.images(stem), source.images(stem))
        for actual, expected in zip(copy.labels(stem), source.labels(stem), strict=True):
            assert_array_equal(actual.boxes, expected.boxes)
            assert_array_equal(actual.classes, expected.classes)


@pytest.mark.parametrize("type_name", ["DuckTypedSource", "InheritingSource"])
def test_custom_source_trains(tmp_path, type_name):
    text = f"_base_ = {TINY_CONFIG.as_posix()!r}\ndata = dict(_delete_=True, type={type_name!r})\n"
    config_path = write_file(tmp_path / "custom.py", text)
    assert run_cli("train", config_path, "--work-dir", tmp_path / "run") == 0
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert metrics["finished"]
    assert metrics["labelled"] == 4
    assert list(metrics["classes"]) == CLASSES


@pytest.mark.parametrize("type_name", ["DuckTypedSource", "InheritingSource"])
def test_custom_source_survives_pickling(type_name):
    assert_survives_pickling(build_source(dict(type=type_name)))


@pytest.mark.parametrize("format_name", ["yolo.txt", "radians.xml", "coco.json"])
def test_pair_folders_survives_pickling(tmp_path, format_name):
    path = write_small_dataset(tmp_path, format_name, val=["000"])
    assert_survives_pickling(build_source(read_data_file(path)))


def test_dronevehicle_survives_pickling(tmp_path):
    write_dronevehicle_tree(tmp_path, train_count=6, val_count=2, box_count=20, corrupt_count=0)
    assert_survives_pickling(build_source(dict(type="DroneVehicle", root=tmp_path)))


def test_vedai_survives_pickling(shared):
    assert_survives_pickling(build_source(dict(type="Vedai", root=shared / "data" / "vedai")))


def test_warped_pairs_survives_pickling(demo):
    config = dict(type="PairFolders", labels="labels_ir")
    assert_survives_pickling(build_source(dict(type="WarpedPairs", root=demo, source=config)))


@pytest.mark.parametrize("type_name", ["DuckTypedWrapper", "InheritingWrapper"])
def test_wrapper_defaults_to_wrapped_source(tmp_path, type_name):
    path = write_small_dataset(tmp_path, val=["000"], thermal=dict(range=[0, 99]))
    corrupt_path = write_file(tmp_path / "ir" / "001.jpg", "")
    source = build_source(dict(type=type_name, source=read_data_file(path)))
    assert source.preprocessor.thermal.range == (0, 99)
    assert source.file_source.root == tmp_path
    assert source.get_paths("001")[1] == str(corrupt_path)
    assert resolve_splits(source, Budget()).labelled == ["002", "003", "004"]
    assert list(source.issues.warnings["damaged"]) == [str(corrupt_path)]


def test_resolve_splits_omits_pairs_that_custom_validate_rejects():
    source = InheritingSource()
    source.validate = lambda stems, **options: [stem for stem in stems if stem != "3"]
    splits = resolve_splits(source, Budget(count=4))
    assert sorted(splits.labelled + splits.unlabelled) == list("0124567")


def test_evaluation_dataset_raises_issues_of_custom_source():
    source = InheritingSource()
    source.issues.add_error("record 8", "the checksum differs")
    with pytest.raises(InputError, match="record 8: the checksum differs"):
        ScoringPairs(source)
