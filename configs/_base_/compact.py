# The `compact` detector, trained on crops of the labelled pairs only.
_base_ = "runtime.py"

model = dict(
    type="AlignedConsensusTeaching",
    detector=dict(
        type="PairDetector",
        backbone=dict(
            type="TwoStreams", name="resnet18.tv_in1k", strides=(4, 8, 16), frozen=("conv1", "bn1")
        ),
        neck=dict(type="TopDownNeck", out_channels=64),
        head=dict(type="CentreHead", stride=4),
    ),
)

# The detector's input is upscaled by 1.25: crops of about 77 px become 96 px.
_distortions = [dict(type="DistortRgb"), dict(type="DistortIr")]
train_dataloader = dict(
    dataset=dict(
        type="TrainingBatches",
        labelled_pairs=14,
        unlabelled_pairs=14,
        crop=dict(type="CropPair", side=(60, 100), around_objects=0.8),
        geometry=[
            dict(type="ResizePair", size=(96, 96)),
            # An oblique view is never inverted, so there is no vertical flip.
            dict(type="FlipPair", horizontal=0.5, vertical=0, both=0),
        ],
        labelled_view=_distortions,
        strong_view=[*_distortions, dict(type="DegradeOneModality")],
    )
)
val_dataloader = dict(
    dataset=dict(type="ScoringPairs", split="val"), geometry=[dict(type="ResizePair", scale=1.25)]
)

# Lengths below 1 are fractions of the run.
train_cfg = dict(type="StepLoop", epochs=2, epoch_steps=1800, burn_in=0.6)
optim_wrapper = dict(
    constructor="BackboneAndRest",
    optimizer=dict(type="AdamW", lr=0.002, weight_decay=0.05, fused=True),
    paramwise_cfg=dict(backbone_rate=0.25),
    clip_grad=dict(max_norm=10, foreach=True),
)
default_hooks = dict(
    param_scheduler=dict(type="RateSchedule", warmup=0.02),
    # Averaging starts early, so that the first pseudo-labels come from an averaged teacher.
    ema=dict(type="TeacherAverage", horizon=0.08, start=0.25),
)
