# ACT+ on `compact`: ACT, with the additions that improve its mAP. See docs/act_plus.md.
_base_ = "act_compact.py"

model = dict(
    detector=dict(
        # The RoI head classifies with the full ResNet-18, so half of it suffices to find vehicles.
        backbone=dict(name="shallow_resnet18.tv_in1k"),
        head=dict(score_threshold=0.003),
        closeups=dict(
            type="CloseUpHead",
            lowest=0.05,
            crop_size=(64, 32),
            power=1.0,
            background_bias=1.0,
            box_weight=0.65,
            size_prior=dict(type="SizePrior"),
        ),
        spares=dict(type="SparePaths", neck=dict(out_channels=32)),
    ),
    teaching=dict(type="OfflineLabels", threshold=0.3, ignore_threshold=0.08),
    auxiliary=None,  # the single-modality branches of `spares` replace these
)
train_dataloader = dict(
    dataset=dict(
        geometry=[
            dict(type="ResizePair", size=(96, 96)),
            dict(type="FlipPair", horizontal=0.5, vertical=0, both=0),
            dict(type="TurnPair"),
        ],
        around_negatives=0.25,
        closeups=dict(
            type="CutCloseUps",
            scale=1.25,
            labelled=12,
            background=12,
            view=[
                dict(type="DistortRgb", blur=0.3, sigma=(0.1, 1.2)),
                dict(type="DistortIr", blur=0.3),
                dict(type="DegradeOneModality", rgb=0.1, ir=0.1),
                dict(type="RepeatOneModality"),
            ],
        ),
    )
)
val_dataloader = dict(geometry=[dict(type="ResizePair", scale=1.25), dict(type="RealignRgb")])
train_cfg = dict(burn_in=0.5)
default_hooks = dict(
    param_scheduler=dict(restart=True),
    scouting=dict(at=(0.75,)),
    mining=dict(type="MineFalseAlarms", at=(0.08, 0.25, 0.5)),
    size_prior=dict(type="FitSizePrior"),
)
