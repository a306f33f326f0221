# Full ACT that trains in a second: a small backbone, and thresholds for an untrained teacher.
_base_ = "../configs/demo/act_compact.py"

budget = dict(count=4)
model = dict(
    pretrained=False,
    detector=dict(
        backbone=dict(name="test_resnet"),
        neck=dict(out_channels=16),
        head=dict(candidates=20, score_threshold=1e-5),
    ),
    alignment=dict(head=dict(type="OffsetMlp", hidden=16)),
    teaching=dict(threshold=1e-5),
)
train_dataloader = dict(dataset=dict(labelled_pairs=2, unlabelled_pairs=2))
train_cfg = dict(epochs=2, epoch_steps=3, burn_in=2)
default_hooks = dict(
    ema=dict(horizon=2, start=None), scouting=dict(threshold=1e-5), pictures=dict(pairs=1)
)
val_evaluator = dict(iou=0.02)  # so that the mAP is not zero
