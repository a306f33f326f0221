"""Converting the config of an MMRotate detector to that of a two-stream `PairDetector`.

Config files call this module, so it does not import torch.
"""

from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mmengine.config import Config

from act.errors import InputError, suggest_key

# The detectors that only connect their parts. Any other may have its own forward pass or loss.
_DETECTOR_TYPES = (
    *("mmdet.SingleStageDetector", "mmdet.RetinaNet", "mmdet.FCOS", "mmdet.ATSS", "mmdet.RTMDet"),
    *("RefineSingleStageDetector", "mmdet.FasterRCNN", "mmdet.CascadeRCNN"),
)
# The keys of an `mmdet.ResNet` that leave it equal to torchvision's, if `style` is "pytorch".
_PLAIN_RESNET_KEYS = {
    *("type", "depth", "num_stages", "out_indices", "frozen_stages", "zero_init_residual"),
    *("norm_cfg", "norm_eval", "style", "init_cfg"),
}
_MIN_POSITIVE_IOU = 1e-4


def list_stock_configs() -> dict[str, Path]:
    """Return the config files of the installed MMRotate, by FAMILY/STEM."""
    spec = find_spec("mmrotate")
    assert spec and spec.origin
    paths = sorted(Path(spec.origin).parent.glob(".mim/configs/[a-z]*/*.py"))
    return {f"{path.parent.name}/{path.stem}": path for path in paths}


def _read_stock_model(name: str) -> dict[str, Any]:
    path = Path(name)
    if not path.is_file():
        paths = list_stock_configs()
        name = name.removesuffix(".py")
        if name not in paths:
            raise InputError(f"'{name}' is no file or MMRotate config: {suggest_key(name, paths)}")
        path = paths[name]
    return Config.fromfile(path, import_custom_modules=False).to_dict().get("model", {})


def _iter_sections(node: Any) -> Iterator[dict[str, Any]]:
    """Yield every dict in a config value, outermost first. The caller may modify each."""
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list | tuple):
        for item in node:
            yield from _iter_sections(item)


def _adapt_section(section: dict[str, Any]) -> None:
    """Change the settings of one section that do not suit ACT, in place."""
    type_name = section.get("type")
    if type_name == "SyncBN":  # ACT averages the buffers of its processes, also on a CPU
        section["type"] = "BN"
    elif type_name == "nms":  # MMCV's default, which is in no registry
        del section["type"]
    elif type_name == "mmdet.MaxIoUAssigner":
        # With 0, a box that overlaps no anchor makes every anchor positive.
        section["min_pos_iou"] = max(section.get("min_pos_iou", 0), _MIN_POSITIVE_IOU)


def _convert_backbone(config: dict[str, Any], timm_name: str | None) -> dict[str, Any]:
    """Return the arguments of `TwoStreams` that select the network."""
    if timm_name:
        return dict(name=timm_name)
    checkpoint = (config.get("init_cfg") or {}).get("checkpoint")
    is_plain = config.keys() <= _PLAIN_RESNET_KEYS and config.get("style", "pytorch") == "pytorch"
    has_batch_norm = config.get("norm_cfg", {}).get("type", "BN") == "BN"
    name = f"resnet{config.get('depth')}"
    if not (is_plain and has_batch_norm and checkpoint == f"torchvision://{name}"):
        return dict(name=config.pop("type"), arguments=config)
    # timm has the same network and weights, and ACT fuses its layers for inference.
    return dict(
        name=f"{name}.tv_in1k",
        # Any network has a stem, unlike "layer1", so `name` alone can be overridden.
        frozen=("stem",) if config.get("frozen_stages", -1) >= 0 else (),
        frozen_statistics=config.get("norm_eval", True),
    )


def _convert_head(model: dict[str, Any]) -> dict[str, Any]:
    """Return the config of the `StockHead`, or of its subclass, for the heads of `model`."""
    train, test = model["train_cfg"], model["test_cfg"]
    if "roi_head" in model:
        has_quadrilaterals = "QBbox2HBboxOverlaps2D" in str(train)
        head = dict(
            type="TwoStageStockHead",
            head=dict(model["rpn_head"], train_cfg=train["rpn"], test_cfg=test["rpn"]),
            roi_head=dict(model["roi_head"], train_cfg=train["rcnn"]),
            train_proposals=train.get("rpn_proposal", test["rpn"]),
            box_type="qbox" if has_quadrilaterals else "rbox",
        )
        test = dict(test["rcnn"], nms_pre=test["rcnn"].get("max_per_img", 2000))
    elif "bbox_head_refine" in model:
        stages = zip(model["bbox_head_refine"], train["refine"], strict=False)
        head = dict(
            type="RefiningStockHead",
            head=dict(model["bbox_head_init"], train_cfg=train["init"]),
            refine_heads=[dict(stage, train_cfg=settings) for stage, settings in stages],
            stage_weights=train["stage_loss_weights"],
        )
    else:
        head = dict(type="StockHead", head=dict(model["bbox_head"], train_cfg=train))
    sections = list(_iter_sections(head))
    for section in sections:
        for key in ("num_classes", "init_cfg"):
            section.pop(key, None)
    angles = (section["angle_version"] for section in sections if "angle_version" in section)
    return dict(
        head,
        angle=next(angles, "le90"),
        score_threshold=test["score_thr"],
        nms_iou=test["nms"]["iou_threshold"],
        candidates=test["nms_pre"],
    )


def convert_stock_model(
    stock: str | Mapping[str, Any], backbone: str | None = None
) -> dict[str, Any]:
    """Return a config's `model` section that replaces its base's detector with a stock detector.

    Args:
        stock: The path of an MMRotate config, the FAMILY/STEM of one that MMRotate ships, or the
            `model` section of one.
        backbone: The name of a timm model that replaces the stock backbone.
    """
    model = _read_stock_model(stock) if isinstance(stock, str) else Config(dict(stock)).to_dict()
    if model.get("type") not in _DETECTOR_TYPES:
        raise InputError(
            f"ACT cannot train a stock model of type {model.get('type')}: use one of "
            f"{', '.join(_DETECTOR_TYPES)}. See docs/detectors.md"
        )
    for section in _iter_sections(model):
        _adapt_section(section)
    head, neck = _convert_head(model), model["neck"]
    neck.pop("init_cfg", None)
    first_stride = head["head"].get("anchor_generator", head["head"])["strides"][0]
    finest_stride = first_stride // 2 ** neck.get("start_level", 0)
    strides = tuple(finest_stride * 2**index for index in range(len(neck.pop("in_channels"))))
    network = _convert_backbone(model["backbone"], backbone)
    detector = dict(
        _delete_=True,
        type="PairDetector",
        backbone=dict(type="TwoStreams", **network, strides=strides),
        neck=dict(type="StockNeck", out_channels=neck.pop("out_channels"), neck=neck),
        head=head,
    )
    return dict(detector=detector)
