"""The names that version 0.4.0 released still resolve, with the same parameters.

Users' code, configs and stored models contain them. Add to these tables, but change no entry.
In a parameter list, a trailing "?" marks a parameter that has a default.
"""

import inspect
from dataclasses import fields
from pkgutil import resolve_name

import pytest
from mmrotate import registry

import act.modules  # noqa: F401
from act import Detector, Result
from act.datasets.sources.data_config import DataConfig
from act.engine.storage import load_model
from act.models.streams import Features, TwoStreams
from tests.helpers.runs import ROOT

SIGNATURES = {
    "act:Detector.load": "path device?",
    "act:Detector.__call__": "self rgb? ir? score? folder?",
    "act:Detector.stream": "self pairs score? folder?",
    "act:Detector.alone": "self modality",
    "act:Result.plot": "self path?",
    "act.engine.storage:load_model": "path",
    "act.datasets.files:read_image": "path",
    "act.datasets.source:PairSource.stems": "self split",
    "act.datasets.source:PairSource.has_labels": "self stem",
    "act.datasets.source:PairSource.images": "self stem",
    "act.datasets.source:PairSource.labels": "self stem",
    "act.models.streams:TwoStreams": "name strides frozen_statistics? frozen?",
    "act.models.streams:TwoStreams.forward": "self rgb ir",
    "act.models.head:DenseHead": "score_threshold nms_iou candidates",
    "act.models.head:DenseHead.loss": "self outputs targets",
    "act.models.head:DenseHead.candidates": "self outputs threshold",
    "act.models.head:DenseHead.positions": "self outputs",
    "act.models.head:DenseHead.dense": "self outputs",
    "act.models.head:DenseHead.best": "self boxes scores threshold",
    "act.models.head:DenseHead.predict": "self outputs threshold?",
}

# The config keys of each registry type. Arguments that ACT supplies itself, such as `runner`,
# `source` and `num_classes`, appear in no config, and are omitted.
_DECODING = "score_threshold? nms_iou? candidates?"
_CENTRE_HEAD = f"stride core? object_power? class_power? temperature? {_DECODING}"
_S2ANET = f"strides? anchor_scale? positive_iou? negative_iou? {_DECODING}"
CONFIG_KEYS = {
    "RUNNERS": {"ActRunner": ""},
    "LOOPS": {
        "StepLoop": "epochs burn_in epoch_steps? compile? count_labelled? minutes? older?",
        "ScoringLoop": "",
    },
    "HOOKS": {
        "MineFalseAlarms": "at? threshold? most_pairs?",
        "RateSchedule": "warmup epoch_factors? final?",
        "RunPictures": "pairs? threshold?",
        "RunRecord": "interval?",
        "ScoutUnlabelled": "threshold? most_pairs?",
        "TeacherAverage": "horizon? start?",
        "TerminalProgress": "",
    },
    "DATASETS": {
        "DroneVehicle": "root ignore_difficult?",
        "PairFolders": "root",  # and `DATA_KEYS`
        "ScoringPairs": "split?",
        "TrainingBatches": (
            "geometry crop? composition? prior? labelled_view? weak_view? strong_view? "
            "labelled_pairs? unlabelled_pairs? cache_gb? crops_per_pair? closeups?"
        ),
        "Vedai": "root size? classes? fold? seed? combined?",
        "WarpedPairs": "root source low? high? seed?",
    },
    "TRANSFORMS": {
        "ComposeTailPairs": "tail? probability? count? night_extra? radius? feather? floor?",
        "CropPair": "side around_objects?",
        "CutCloseUps": "scale labelled? model_labelled? background? balance? view?",
        "DegradeOneModality": "rgb? ir?",
        "DistortIr": "jitter? strength? blur? sigma? noise? noise_level?",
        "DistortRgb": "jitter? strength? grey? blur? sigma?",
        "FlipPair": "horizontal? vertical? both?",
        "RealignRgb": "tolerance? reach?",
        "RepeatOneModality": "rgb? ir?",
        "ResizePair": "size? scale?",
        "TurnPair": "degrees? probability?",
    },
    "MODELS": {
        "AlignedConsensusTeaching": (
            "detector auxiliary? alignment? teaching? pretrained? precision?"
        ),
        "AuxiliaryPaths": "weight? neck? head?",
        "CentreHead": _CENTRE_HEAD,
        "CloseUpHead": "lowest? per_megapixel? power? own? dense?",
        "ConsensusLabels": "threshold? weight?",
        "DenseTeacher": "share? threshold? weight?",
        "ExchangingStreams": "name widths? groups? kernels? frozen_statistics? frozen?",
        "GaussianCentreHead": _CENTRE_HEAD,
        "GaussianS2ANet": _S2ANET,
        "Mcl": "floor? most? threshold? weight?",
        "MeanTeacher": "threshold? weight?",
        "OffsetCorrelation": "size? reach? width?",
        "OffsetMlp": "size? hidden?",
        "OneStream": "modality name strides frozen_statistics? frozen?",
        "PairDetector": "classes? backbone neck head closeups? spares?",
        "RegionAlignment": (
            "align? cycle? match? smooth? stride? head? anchor_iou? beta? prior_weight? radius?"
        ),
        "S2ANet": _S2ANET,
        "Sood": "share? alpha? threshold? weight?",
        "SparePaths": "weight? neck? head?",
        "StockHead": f"head stride angle? {_DECODING}",
        "TopDownNeck": "out_channels",
        "TwoStreams": "name strides frozen_statistics? frozen?",
        "VehicleLabels": "threshold? weight?",
    },
    "OPTIM_WRAPPER_CONSTRUCTORS": {"BackboneAndRest": "paramwise_cfg?"},
    "METRICS": {"RotatedMeanAP": "reference? interpolation? iou? threshold?"},
    "TASK_UTILS": {
        "ModelPrior": "model? file?",
        "PixelPrior": "night_level? full_contrast? lamplight?",
    },
}
DATA_KEYS = (
    "rgb ir labels train val test labelled classes merge ignore names tail aligned "
    "ignore_difficult drawn_on format angle thermal homography"
)


def list_parameters(function):
    return [
        name if parameter.default is parameter.empty else f"{name}?"
        for name, parameter in inspect.signature(function).parameters.items()
    ]


def assert_signature(function, released_parameters):
    """Assert that `function` starts with the released parameters, and adds only optional ones."""
    expected = released_parameters.split()
    actual = list_parameters(function)
    assert actual[: len(expected)] == expected
    assert all(name.endswith("?") for name in actual[len(expected) :])


@pytest.mark.parametrize("name", SIGNATURES)
def test_function_keeps_signature(name):
    assert_signature(resolve_name(name), SIGNATURES[name])


@pytest.mark.parametrize(
    ("registry_name", "type_name"),
    [(name, type_name) for name, types in CONFIG_KEYS.items() for type_name in types],
)
def test_registry_type_keeps_config_keys(registry_name, type_name):
    component_type = getattr(registry, registry_name).get(type_name)
    assert component_type.__module__.startswith("act.")
    actual = list_parameters(component_type)
    expected = CONFIG_KEYS[registry_name][type_name].split()
    # A required key may have gained a default.
    assert [key for key in expected if key not in actual and f"{key}?" not in actual] == []


def test_data_config_keeps_keys():
    assert set(DATA_KEYS.split()) <= set(DataConfig.__struct_encode_fields__)


def test_consensus_labels_keeps_losses_signature():
    assert_signature(
        registry.MODELS.get("ConsensusLabels").losses, "self head outputs teacher weak"
    )


def test_storable_takes_one_class():
    assert len(list_parameters(resolve_name("act.engine.parts:storable"))) == 1


def test_two_streams_keeps_extension_attributes():
    assert Features._fields == ("rgb", "ir", "fused")
    assert len(TwoStreams("test_resnet", strides=(4, 8)).fused_channels) == 2


def test_result_keeps_attributes():
    assert {"boxes", "scores", "classes", "names"} <= {field.name for field in fields(Result)}
    assert isinstance(Result.corners, property)


def test_loaded_models_keep_attributes():
    path = ROOT / "tests" / "stored" / "v4" / "model.safetensors"
    predictor = load_model(str(path))
    detector = Detector.load(str(path), device="cpu")
    assert_signature(predictor, "rgb? ir? folder?")
    assert detector.classes == predictor.detector.classes == ["car", "van", "truck"]
    assert 0 < detector.threshold <= 1
