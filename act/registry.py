"""The table of ACT's registry types, and building a component from its config."""

import contextlib
import io
from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from mmengine.registry import Registry


class Component(NamedTuple):
    """An entry of `COMPONENTS`.

    Attributes:
        module: The module that registers the type. None if a library or a user's module does.
        stored_as: The section of a model file that may name the type, "detector" or "geometry".
            None if no model file may name it.
        registry_name: If `module` imports no MM library, the registry of MMRotate to which
            `register_all_components` adds the type. An exported file runs with only such types.
    """

    module: str | None
    stored_as: str | None = None
    registry_name: str | None = None


def _list_types(
    module: str, names: str, stored_as: str | None = None, registry_name: str | None = None
) -> dict[str, Component]:
    return dict.fromkeys(names.split(), Component(f"act.{module}", stored_as, registry_name))


# Types of MMRotate, MMDetection and MMCV that run no code and read no file that a config names.
_LIBRARY_DETECTOR_TYPES = """
    BN GN LN SyncBN ReLU ReLU6 LeakyReLU SiLU Swish HSwish GELU mmdet.Linear
    mmdet.FPN mmdet.PAFPN mmdet.CSPNeXtPAFPN
    mmdet.RetinaHead RotatedRetinaHead AngleBranchRetinaHead RotatedATSSHead RotatedFCOSHead
    RotatedRTMDetHead RotatedRTMDetSepBNHead mmdet.RPNHead OrientedRPNHead
    R3Head R3RefineHead S2AHead S2ARefineHead FRM AlignConv DCNAlignModule PseudoAlignModule
    mmdet.StandardRoIHead mmdet.CascadeRoIHead GVRatioRoIHead
    mmdet.SingleRoIExtractor RotatedSingleRoIExtractor RoIAlign RoIAlignRotated
    mmdet.Shared2FCBBoxHead RotatedShared2FCBBoxHead GVBBoxHead
    mmdet.AnchorGenerator mmdet.MlvlPointGenerator
    FakeRotatedAnchorGenerator PseudoRotatedAnchorGenerator
    DeltaXYWHTRBBoxCoder DeltaXYWHTHBBoxCoder DeltaXYWHHBBoxCoder DeltaXYWHQBBoxCoder
    MidpointOffsetCoder DistanceAnglePointCoder GVFixCoder GVRatioCoder
    CSLCoder PSCCoder PseudoAngleCoder
    RBboxOverlaps2D FakeRBboxOverlaps2D RBbox2HBboxOverlaps2D QBbox2HBboxOverlaps2D nms_rotated
    mmdet.MaxIoUAssigner RotatedATSSAssigner mmdet.DynamicSoftLabelAssigner
    mmdet.PseudoSampler mmdet.RandomSampler
    mmdet.FocalLoss mmdet.QualityFocalLoss SmoothFocalLoss mmdet.CrossEntropyLoss
    mmdet.L1Loss mmdet.SmoothL1Loss mmdet.IoULoss RotatedIoULoss GDLoss GDLoss_v1 KFLoss
"""

COMPONENTS: dict[str, Component] = {
    **dict.fromkeys(_LIBRARY_DETECTOR_TYPES.split(), Component(None, "detector")),
    **_list_types("models.streams", "TwoStreams OneStream", "detector"),
    **_list_types("models.backbones.c2former", "ExchangingStreams", "detector"),
    **_list_types("models.necks", "TopDownNeck", "detector"),
    **_list_types("models.heads.centre", "CentreHead", "detector"),
    **_list_types("models.heads.s2anet", "S2ANet", "detector"),
    **_list_types("models.heads.roi_refinement", "CloseUpHead", "detector"),
    **_list_types("models.heads.size_prior", "SizePrior", "detector"),
    **_list_types("models.stock.neck", "StockNeck", "detector"),
    **_list_types("models.stock.dense_head", "StockHead", "detector"),
    **_list_types("models.stock.refining_head", "RefiningStockHead", "detector"),
    **_list_types("models.stock.two_stage_head", "TwoStageStockHead", "detector"),
    **_list_types("models.detectors.pair_detector", "PairDetector"),
    **_list_types("models.detectors.modality_branches", "AuxiliaryPaths"),
    **_list_types("models.detectors.modality_branches", "SparePaths", "detector"),
    **_list_types("models.semi_supervised.act", "AlignedConsensusTeaching"),
    **_list_types("models.semi_supervised.cra", "RegionAlignment"),
    **_list_types("models.semi_supervised.offset_heads", "OffsetMlp OffsetCorrelation"),
    **_list_types("models.semi_supervised.cmc_mt", "ConsensusLabels"),
    **_list_types("models.semi_supervised.objectness_labels", "VehicleLabels"),
    **_list_types("models.semi_supervised.offline_labels", "OfflineLabels"),
    **_list_types("models.semi_supervised.baselines.dense", "MeanTeacher DenseTeacher"),
    **_list_types("models.semi_supervised.baselines.sood", "Sood"),
    **_list_types("models.semi_supervised.baselines.mcl", "Mcl"),
    **_list_types(
        "models.semi_supervised.baselines.mcl", "GaussianCentreHead GaussianS2ANet", "detector"
    ),
    **_list_types("transforms.geometric", "ResizePair", "geometry", "TRANSFORMS"),
    **_list_types("transforms.geometric", "FlipPair TurnPair CropPair", None, "TRANSFORMS"),
    **_list_types("transforms.registration", "RealignRgb", "geometry", "TRANSFORMS"),
    **_list_types(
        "transforms.photometric", "DistortRgb DistortIr RepeatOneModality DegradeOneModality"
    ),
    **_list_types("transforms.copy_paste", "ComposeTailPairs"),
    **_list_types("priors.pixel", "PixelPrior"),
    **_list_types("priors.prior_file", "ModelPrior"),
    **_list_types("datasets.sources.pair_folders", "PairFolders", None, "DATASETS"),
    **_list_types("datasets.sources.dronevehicle", "DroneVehicle"),
    **_list_types("datasets.sources.vedai", "Vedai"),
    **_list_types("datasets.sources.warped", "WarpedPairs"),
    **_list_types("datasets.training", "TrainingBatches"),
    **_list_types("datasets.roi_sampler", "CutCloseUps"),
    **_list_types("datasets.evaluation", "ScoringPairs"),
    **_list_types("evaluation.metric", "RotatedMeanAP"),
    **_list_types("engine.runner", "ActRunner"),
    **_list_types("engine.loops", "StepLoop ScoringLoop"),
    **_list_types("engine.optimizer", "BackboneAndRest"),
    **_list_types("engine.hooks.ema", "TeacherAverage"),
    **_list_types("engine.hooks.lr_schedule", "RateSchedule"),
    **_list_types("engine.hooks.logger", "RunRecord"),
    **_list_types("engine.hooks.progress", "TerminalProgress"),
    **_list_types("engine.hooks.visualization", "RunPictures"),
    **_list_types("engine.hooks.crop_proposals", "ScoutUnlabelled"),
    **_list_types("engine.hooks.hard_negatives", "MineFalseAlarms"),
    **_list_types("engine.hooks.size_prior", "FitSizePrior"),
}


def get_module_name(type_name: object) -> str | None:
    """Return the ACT module that registers `type_name`, or None for any other type."""
    return COMPONENTS.get(str(type_name), Component(None)).module


def _import_registry(name: str) -> "Registry":
    return getattr(import_module("mmrotate.registry"), name)


def register_all_components() -> None:
    """Register every component of ACT, MMRotate and MMDetection. This takes seconds."""
    from mmrotate.utils import register_all_modules

    # MMDetection and MMRotate print a notice about an optional package when they are imported.
    with contextlib.redirect_stdout(io.StringIO()):
        register_all_modules(init_default_scope=True)
    for type_name, component in COMPONENTS.items():
        module = component.module and import_module(component.module)
        if component.registry_name:
            registry = _import_registry(component.registry_name)
            if type_name not in registry.module_dict:
                registry.register_module(module=getattr(module, type_name))


def build_component(registry: "Registry | str", config: Mapping[str, Any], **defaults: Any) -> Any:
    """Build the component that `config` describes, importing no more than its type needs.

    `Registry.build` imports all of MMRotate, which only a library's type requires.

    Args:
        registry: The registry that holds the type, or its name in `mmrotate.registry`.
        config: `type`, and the arguments of its constructor.
        defaults: Arguments that apply unless `config` sets them.
    """
    arguments = {**defaults, **config}
    type_name = arguments["type"]
    module = (module_name := get_module_name(type_name)) and import_module(module_name)
    if module and registry == COMPONENTS[type_name].registry_name:
        constructor = getattr(module, type_name)
    else:
        registry = _import_registry(registry) if isinstance(registry, str) else registry
        constructor = registry.module_dict.get(type_name)
    if constructor and "_scope_" not in arguments:
        return constructor(**{key: value for key, value in arguments.items() if key != "type"})
    register_all_components()
    return (_import_registry(registry) if isinstance(registry, str) else registry).build(arguments)
