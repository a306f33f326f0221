# The paper's detector and its DroneVehicle schedule, on the labelled pairs only.
_base_ = "runtime.py"

model = dict(
    type="AlignedConsensusTeaching",
    detector=dict(
        type="PairDetector",
        backbone=dict(type="ExchangingStreams", name="resnet50.tv_in1k"),
        neck=dict(type="mmdet.FPN", out_channels=256, num_outs=5, add_extra_convs="on_input"),
        head=dict(type="S2ANet"),
    ),
)

_resize = dict(type="ResizePair", size=(640, 512))
train_dataloader = dict(
    dataset=dict(
        type="TrainingBatches",
        labelled_pairs=1,
        unlabelled_pairs=1,
        geometry=[_resize, dict(type="FlipPair")],
        strong_view=[dict(type="DistortRgb"), dict(type="DistortIr")],
    )
)
val_dataloader = dict(dataset=dict(type="ScoringPairs", split="val"), geometry=[_resize])

# Six epochs with two learning rate decays, then two epochs of refinement at 0.0005.
train_cfg = dict(type="StepLoop", epochs=8, burn_in=2000)
optim_wrapper = dict(
    constructor="BackboneAndRest",
    optimizer=dict(type="SGD", lr=0.001, momentum=0.9, weight_decay=0.0001),
    clip_grad=dict(max_norm=35),
)
default_hooks = dict(
    param_scheduler=dict(
        type="RateSchedule",
        warmup=500,
        warmup_start=1 / 3,
        epoch_factors=(1, 1, 1, 1, 0.1, 0.01, 0.5, 0.5),
    ),
    ema=dict(type="TeacherAverage", horizon=1000),  # momentum 0.999
)
