# ACT+ that trains in a second, reduced as in tiny_config.py.
_base_ = "../configs/demo/act_plus_compact.py"

budget = dict(count=4)
model = dict(
    pretrained=False,
    precision="float32",
    detector=dict(
        backbone=dict(name="test_resnet"),
        neck=dict(out_channels=16),
        head=dict(candidates=20, score_threshold=1e-9),
        closeups=dict(lowest=1e-6),
        spares=dict(neck=dict(out_channels=8)),
    ),
    alignment=None,
    teaching=dict(threshold=1e-8),
)
train_dataloader = dict(
    dataset=dict(
        labelled_pairs=2,
        unlabelled_pairs=2,
        closeups=dict(labelled=2, model_labelled=2, background=1),
    )
)
train_cfg = dict(epochs=2, epoch_steps=3, burn_in=2)
default_hooks = dict(
    ema=dict(horizon=2, start=None),
    mining=dict(threshold=1e-6),
    pictures=dict(pairs=1),
)
val_evaluator = dict(iou=0.02)
