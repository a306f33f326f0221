"""Stock detectors that are small enough to train in a second."""

from act.config.loading import apply_overrides

_SMALL_SIZES = dict(
    feat_channels=32,
    fc_out_channels=32,
    stacked_convs=1,
    num_csp_blocks=1,
    widen_factor=0.125,
    deepen_factor=0.1,
    nms_pre=50,
    max_per_img=50,
    candidates=20,
)


def _shrink_sections(node):
    if isinstance(node, dict):
        node.update({key: size for key, size in _SMALL_SIZES.items() if key in node})
        node = list(node.values())
    for item in node if isinstance(node, list | tuple) else ():
        _shrink_sections(item)


def shrink_detector(detector):
    """Reduce the widths, depths and proposal counts in the config `detector`, in place."""
    _shrink_sections(detector)
    detector["neck"]["out_channels"] = 32
    head = detector["head"]["head"]
    if head["type"] in ("RotatedFCOSHead", "RotatedATSSHead"):
        # With their 32 groups, a 1×1 map would have one value in each.
        head["norm_cfg"] = dict(type="GN", num_groups=4)
    if "arguments" not in detector["backbone"]:
        detector["backbone"]["name"] = "test_resnet"


def shorten_run(config):
    """Make `config` train from random weights on small images, one step each side of burn-in.

    The thresholds are so low that the untrained teacher gives pseudo-labels and detections.
    """
    resize = dict(type="ResizePair", size=(96, 96))
    overrides = {
        "model.pretrained": False,
        "model.teaching.threshold": 1e-5,
        "model.detector.head.score_threshold": 1e-5,
        "model.alignment.head": dict(type="OffsetMlp", hidden=16),
        "train_dataloader.dataset.labelled_pairs": 2,
        "train_dataloader.dataset.unlabelled_pairs": 1,
        "train_dataloader.dataset.geometry": [resize, dict(type="FlipPair")],
        "val_dataloader.geometry": [dict(type="ResizePair", scale=0.5)],
        "train_cfg": dict(epochs=1, epoch_steps=2, burn_in=1),
        "default_hooks.pictures": None,
    }
    apply_overrides(config, overrides)
